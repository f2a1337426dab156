# Prints an override for each Gardener Project that has a cost center, as items for the policy's list "overrides":
#
#   kubectl get projects -o json | jq -r -f cost-centers.jq
#
# A project's members can edit the annotation, so review the output before you use it.

def hex($digits): if $digits == 0 then "" else (. / 16 | floor | hex($digits - 1)) + "0123456789abcdef"[. % 16:. % 16 + 1] end;

# A YAML string on one line. All but printable ASCII is escaped, so that a review sees each character. So are " and \,
# and the braces, two of which would make gardener-operator refuse the manifest.
def quoted: "\"" + (explode | map(
  if . > 65535 then "\\U" + hex(8)
  elif . < 32 or . > 126 or IN(34, 92, 123, 125) then "\\u" + hex(4)
  else [.] | implode end
) | join("")) + "\"";

.items | sort_by(.metadata.name)[]
| (.metadata.name | quoted) as $project
| .metadata.annotations["billing.gardener.cloud/costObject"] // ""
| if . == "" then "# \($project) has no cost center."
  # No cloud takes a longer value, and a much longer one would make the whole policy unreadable.
  elif length > 256 then "# \($project) is left out: its cost center has more than 256 characters."
  else "- match: {project: \($project)}\n  variables: {costCenter: \(quoted)}"
  end
