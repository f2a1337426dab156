package tagsync

func (c *Controller) ConcernsTrials(name string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.concernsTrials(name)
}
