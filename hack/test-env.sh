#!/usr/bin/env bash
# Usage: test-env.sh CACHE_DIR [moto] [prometheus] [jq]
# Installs etcd, kube-apiserver, kubectl and the named extras under CACHE_DIR, and prints the exports that name them.
set -euo pipefail

cache=$1
extras=" ${*:2} "
kubernetes_version=1.34.3
moto_version=5.1.22
setup_envtest_version=v0.25.3

# conda NAME PACKAGE...: the marker keeps an interrupted install from counting as done.
conda() {
  local prefix=$cache/$1
  shift
  if [ ! -e "$prefix/.complete" ]; then
    echo "Installing $* from conda-forge into $prefix" >&2
    rm -rf "$prefix"
    micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@" >&2
    touch "$prefix/.complete"
  fi
}

# debian_prometheus PREFIX: unpacks Debian's package, since conda-forge's lacks promtool. Installing the package would
# need root and start a server.
debian_prometheus() (
  echo "Unpacking Debian's prometheus into $1" >&2
  rm -rf "$1"
  mkdir -p "$1/apt/partial"
  cd "$1/apt"
  apt=(-o "Dir::State::Lists=$PWD" -o "Dir::Cache=$PWD" -o "APT::Sandbox::User=$(id -un)")
  apt-get "${apt[@]}" -qq update
  # Later releases have promtool in a package of its own.
  apt-get "${apt[@]}" -qq download prometheus $(apt-cache "${apt[@]}" pkgnames promtool)
  for package in *.deb; do
    dpkg-deb --extract "$package" "$1"
  done
  rm -rf "$1/apt"
  touch "$1/.complete"
)

if [ -n "${KUBEBUILDER_ASSETS:-}" ]; then
  assets=$KUBEBUILDER_ASSETS
elif command -v micromamba >/dev/null; then
  conda "kubernetes-$kubernetes_version" "kubernetes-server=$kubernetes_version" "kubernetes-client=$kubernetes_version" etcd
  assets=$cache/kubernetes-$kubernetes_version/bin
else
  assets=$(go run "sigs.k8s.io/controller-runtime/tools/setup-envtest@$setup_envtest_version" \
    use "${kubernetes_version%.*}.x" --bin-dir "$cache/envtest" --print path)
fi
printf 'export KUBEBUILDER_ASSETS=%q\n' "$assets"

if [[ $extras == *" moto "* ]] && [ -z "${MOTO_SERVER:-}" ]; then
  if command -v micromamba >/dev/null; then
    conda "moto-$moto_version" "moto=$moto_version" flask flask-cors
    printf 'export MOTO_SERVER=%q\n' "$cache/moto-$moto_version/bin/moto_server"
  elif moto=$(command -v moto_server); then
    printf 'export MOTO_SERVER=%q\n' "$moto"
  else
    echo "Neither micromamba nor moto_server was found, so the tests against moto cannot run." >&2
  fi
fi

if [[ $extras == *" prometheus "* ]] && [ -z "${PROMETHEUS_ASSETS:-}" ]; then
  if command -v prometheus >/dev/null && promtool=$(command -v promtool); then
    printf 'export PROMETHEUS_ASSETS=%q\n' "$(dirname "$promtool")"
  elif command -v apt-get >/dev/null; then
    [ -e "$cache/prometheus/.complete" ] || debian_prometheus "$cache/prometheus" >&2
    printf 'export PROMETHEUS_ASSETS=%q\n' "$cache/prometheus/usr/bin"
  else
    echo "Neither prometheus with promtool nor apt-get was found, so the alerts and the dashboard cannot be tested." >&2
  fi
fi

if [[ $extras == *" jq "* ]] && ! command -v jq >/dev/null; then
  if command -v micromamba >/dev/null; then
    conda jq jq
    printf 'export PATH=%q:"$PATH"\n' "$cache/jq/bin"
  else
    echo "Neither jq nor micromamba was found, so the command for the Projects' cost centers cannot be tested." >&2
  fi
fi
