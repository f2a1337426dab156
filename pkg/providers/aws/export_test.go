package aws

import "time"

// WithoutPauses makes lifecycle calls retry at once.
func (p *Provider) WithoutPauses() *Provider {
	p.pause = time.Millisecond
	return p
}
