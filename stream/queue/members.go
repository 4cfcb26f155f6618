package queue

import "github.com/kubestream/kubestream/stream"

// unlistedInput returns an input that has not listed the member that would hold key, such as a forbidden
// namespace, or nil. The key must not run then, since the handler would take that member's objects for absent.
// The caller holds the queue's lock.
func (q *Queue) unlistedInput(key stream.Key) *follower {
	for _, input := range q.inputs {
		if !input.health.For(key).Usable() {
			return input
		}
	}
	return nil
}

// holdBack keeps a request until the input has listed the member of its key. The caller holds the queue's lock.
func (f *follower) holdBack(key stream.Key, req request) {
	req.resetsBackoff = req.resetsBackoff || f.heldBack[key].resetsBackoff
	f.heldBack[key] = req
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
	for key, req := range f.heldBack {
		if health.For(key).Usable() {
			delete(f.heldBack, key)
			q.addLocked(key, req.resetsBackoff)
		}
	}
}
