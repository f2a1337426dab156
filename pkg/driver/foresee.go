package driver

import "cmp"

// Foreseer is a Provider that knows some of what its cloud would refuse in a providerSpec that passes CheckSpec. A launch
// does not ask it, so that a value which the cloud has newly learnt stops no VM.
type Foreseer interface {
	ForeseeRefusal(providerSpec []byte) error
}

// ForeseeLaunch says why no VM could be created from a providerSpec, as far as that can be told without the cloud.
func ForeseeLaunch(p Provider, providerSpec []byte) error {
	err := p.CheckSpec(providerSpec)
	if foreseer, ok := p.(Foreseer); ok {
		return cmp.Or(err, foreseer.ForeseeRefusal(providerSpec))
	}
	return err
}
