package replay

import "github.com/kubestream/kubestream/source"

// A List does not say which namespace it was taken from. A file may hold lists of one
// selection at different times, or one list for each namespace, as in a support bundle.
// A listScope tells these apart by the namespaces of the items so far.
type listScope struct {
	namespaces map[string]bool // those that have had a List of their own
	all        bool            // some List had several namespaces, or objects that have none
}

func everyNamespace(string) bool { return true }
func noNamespace(string) bool    { return false }

// playWholeList plays the batch as a List, which replaces what it covers.
func (p *player[T]) playWholeList(end source.Item[T], hadItems bool) {
	scope := &p.lists
	if len(p.batch) == 0 {
		p.emptyLists = append(p.emptyLists, end)
		switch {
		case len(p.parser.kinds.others) > 0 && !hadItems:
			// In a dump, this is the list of another namespace or of another kind.
			p.playEmptyLists(noNamespace)
		case scope.all || len(scope.namespaces) == 0:
			p.playEmptyLists(everyNamespace)
		case len(scope.namespaces) > 1:
			p.playEmptyLists(noNamespace)
		default:
			// Either the only namespace so far has become empty, or this is the list of
			// another namespace. The next List with items will tell.
		}
		return
	}

	own := p.batch[0].Namespace
	for i := range p.batch {
		scope.all = scope.all || own == "" || p.batch[i].Namespace != own
	}
	replaces := func(namespace string) bool { return scope.all || namespace == own }
	p.playEmptyLists(replaces)
	p.playList(end, replaces)
	if scope.namespaces == nil {
		scope.namespaces = map[string]bool{}
	}
	scope.namespaces[own] = true
}

// playEmptyLists plays the empty Lists that were held back. They came before the open batch.
func (p *player[T]) playEmptyLists(replaces func(namespace string) bool) {
	open := p.batch
	p.batch = nil
	for _, end := range p.emptyLists {
		p.playList(end, replaces)
	}
	p.batch, p.emptyLists = open, nil
}
