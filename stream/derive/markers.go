package derive

import "github.com/kubestream/kubestream/stream"

// markers decides which markers a stage sends.
type markers struct {
	listed bool // the results have been complete once
	cursor string
	health stream.Health // as the reader knows it

	// The cause of a Synced of the main input waits until the cursor advances,
	// because a Reset must come with the cursor that it explains.
	pendingCause, cause stream.Cause
}

// advance notes that no result is held back, so the results reflect the main input up to its cursor.
func (m *markers) advance(cursor string) {
	m.cursor, m.cause = cursor, m.pendingCause
	m.pendingCause = 0
}

// list notes that the results are as complete as the inputs allow.
func (m *markers) list() {
	if !m.listed {
		m.listed, m.cause = true, stream.Listed
	}
}

// appendMarkers adds the markers that lead the reader to the present health of the inputs.
func appendMarkers[B any](batch []stream.Event[B], m *markers, now stream.Health) []stream.Event[B] {
	was := m.health
	recovered := m.listed && was.Err != nil && now.Err == nil
	synced := recovered || m.cause == stream.Listed || m.cause == stream.Reset
	stale := now.Err != nil && (synced || !sameReason(was.Err, now.Err))

	marker := stream.Event[B]{Type: stream.Progress, Cursor: m.cursor, Health: now}
	if synced {
		marker.Type, marker.Cause = stream.Synced, max(m.cause, stream.Resumed)
		batch = append(batch, marker)
	}
	if stale {
		marker.Type, marker.Cause, marker.Err = stream.Stale, 0, now.Err
		batch = append(batch, marker)
	}
	if !synced && !stale && !was.Equal(now) {
		batch = append(batch, marker)
	}
	m.health, m.cause = now, 0
	return batch
}

// sameReason compares two errors as Health.Equal does.
func sameReason(a, b error) bool { return stream.Health{Err: a}.Equal(stream.Health{Err: b}) }
