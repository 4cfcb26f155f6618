package scope

import (
	"context"
	"slices"
	"sync"
)

// audits is the part of a link that leads from the audits to the sources.
type audits struct {
	relisters []*Relister
	compared  bool       // a later stage compares the states with the server's
	inbox     chan error // of the one source that this context is for
}

// A Relister asks the sources before it to list again. The zero Relister is ready for use.
type Relister struct {
	mu      sync.Mutex
	inboxes map[chan error]struct{}
}

// Relist asks every running source to list again. With a reason, a source goes Stale first.
func (r *Relister) Relist(reason error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for inbox := range r.inboxes {
		request(inbox, reason)
	}
}

func (r *Relister) add(inbox chan error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.inboxes == nil {
		r.inboxes = map[chan error]struct{}{}
	}
	r.inboxes[inbox] = struct{}{}
}

func (r *Relister) remove(inbox chan error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.inboxes, inbox)
}

func request(inbox chan error, reason error) {
	select {
	case inbox <- reason:
	default: // the source has not yet taken the previous request
	}
}

// Relisting returns the context for an input whose sources obey r.
func Relisting(ctx context.Context, r *Relister) context.Context {
	link := Of(ctx)
	link.audits.relisters = append(slices.Clip(link.audits.relisters), r)
	return with(ctx, link)
}

// Audited is [Relisting] for the input of an audit.
func Audited(ctx context.Context, r *Relister) context.Context {
	link := Of(Relisting(ctx, r))
	link.audits.compared = true
	return with(ctx, link)
}

// IsAudited reports whether a later stage compares the states with the server's.
func (l Link) IsAudited() bool { return l.audits.compared }

// Source returns the context for one source, whose [Link.Relists] gets every request for
// a list until stop is called. Each source has its own inbox, so none can take another's request.
func Source(ctx context.Context) (_ context.Context, stop func()) {
	link := Of(ctx)
	relisters := link.audits.relisters
	if len(relisters) == 0 {
		return ctx, func() {}
	}
	inbox := make(chan error, 1)
	for _, r := range relisters {
		r.add(inbox)
	}
	link.audits.inbox = inbox
	return with(ctx, link), func() {
		for _, r := range relisters {
			r.remove(inbox)
		}
	}
}

// Relists is where a source receives requests for a list. It is nil if no stage can make one.
func (l Link) Relists() <-chan error { return l.audits.inbox }

// Relist puts back a request that the source has received but could not serve.
func (l Link) Relist(reason error) { request(l.audits.inbox, reason) }
