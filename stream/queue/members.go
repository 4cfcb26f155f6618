package queue

import "github.com/kubestream/kubestream/stream"

// holdLocked keeps a key from running while an input has not listed the member that would hold
// it, such as a forbidden namespace. The handler would take that member's objects for absent.
func (q *Queue) holdLocked(key stream.Key, req request) (held bool) {
	for _, f := range q.inputs {
		if !f.health.For(key).Usable() {
			req.fresh = req.fresh || f.unknown[key].fresh
			f.unknown[key] = req
			return true
		}
	}
	return false
}

// setHealth lets the keys run whose members have listed or left.
func (f *follower) setHealth(health stream.Health) {
	q := f.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	if health.Equal(f.health) {
		return
	}
	f.health = health
	for key, req := range f.unknown {
		if health.For(key).Usable() {
			delete(f.unknown, key)
			q.addLocked(key, req.fresh)
		}
	}
}
