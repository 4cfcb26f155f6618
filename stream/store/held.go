package store

import "github.com/kubestream/kubestream/stream"

// A heldBatch has the events of an open batch. It keeps them in blocks, since one growing slice would copy a large list five times.
type heldBatch[T any] struct{ blocks [][]stream.Event[T] }

func (h *heldBatch[T]) add(ev *stream.Event[T]) {
	const largestBlock = 256
	last := len(h.blocks) - 1
	if last < 0 || len(h.blocks[last]) == cap(h.blocks[last]) {
		last++
		h.blocks = append(h.blocks, make([]stream.Event[T], 0, min(4*len(h.blocks)+1, largestBlock)))
	}
	h.blocks[last] = append(h.blocks[last], *ev)
}

// release sends the events, and leaves h empty.
func (h *heldBatch[T]) release(to *stream.Emitter[T]) error {
	blocks := h.blocks
	h.blocks = nil
	for _, block := range blocks {
		for i := range block {
			if err := to.Send(block[i]); err != nil {
				return err
			}
		}
	}
	return nil
}
