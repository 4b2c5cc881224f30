package resolver

import (
	"sync"
	"sync/atomic"

	"github.com/warpcm/warpcm/routing"
)

// A ruleCache holds the policy rules from their first use until they change.
type ruleCache struct {
	current atomic.Pointer[routing.Rules]
	loading sync.Mutex // held while asking the kernel, so that one caller does

	mu      sync.Mutex // guards version and writes to current
	version uint64
}

func (c *ruleCache) get(kernel system) (*routing.Rules, error) {
	if rules := c.current.Load(); rules != nil {
		return rules, nil
	}
	c.loading.Lock()
	defer c.loading.Unlock()
	c.mu.Lock()
	rules, version := c.current.Load(), c.version
	c.mu.Unlock()
	if rules != nil {
		return rules, nil
	}
	rules, err := kernel.Rules()
	c.mu.Lock()
	defer c.mu.Unlock()
	if err == nil && c.version == version {
		c.current.Store(rules)
	}
	return rules, err
}

func (c *ruleCache) invalidate() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.version++
	c.current.Store(nil)
}
