package discovery

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubestream/kubestream/internal/pipe"
	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/source/kube"
)

const (
	// Discovery cannot be watched, so it is polled. A server that needs many requests for one reading is asked less often.
	shortestPoll, longestPoll = 5 * time.Second, 30 * time.Second
	pollPerRequest            = 250 * time.Millisecond

	// startupChecks is how many seconds a server that is not ready gets to complete its discovery.
	startupChecks = 10
)

// A Member is a kind to follow, or else a group whose kinds are not known because it does not answer.
type Member struct {
	Resource kube.Resource
	Fault    string
}

// Follow returns the backend of the members that the names stand for. A member has the
// name of its resource, as in "deployments.apps", or of its group. The backend is for one stream.
//
// The first list fails for a name that is unknown, unless keepTrying is set or the name may well be installed later.
//
// Saved has the members of an earlier run, each with the Query of its source's description if that is known.
func Follow(client *Client, names []string, keepTrying bool, saved map[string]string) source.Backend[Member] {
	f := &follower{client: client, names: names, keepTrying: keepTrying, savedVersions: map[string]string{}}
	for resource, query := range saved {
		// The query of kube.HTTP starts with the resource and its version.
		version, _, _ := strings.Cut(strings.TrimPrefix(query, resource+" "), " ")
		f.savedVersions[resource] = version
	}
	return f
}

type follower struct {
	client     *Client
	names      []string
	keepTrying bool

	// savedVersions has the kinds of an earlier run that have not joined yet.
	savedVersions map[string]string

	chosen  map[string][]kube.Resource // by name; nil before the first list
	members map[string]Member
	pause   time.Duration // until the next reading
}

func (f *follower) Describe() source.Description {
	return source.Description{Name: "the kinds " + strings.Join(f.names, ",")}
}

func (f *follower) List(ctx context.Context, _ source.ListRequest, visit func(source.Item[Member]) error) (source.Page, error) {
	catalog, err := f.readComplete(ctx)
	if err == nil && f.chosen == nil {
		err = f.checkNames(catalog)
	}
	if err != nil {
		return source.Page{}, err
	}
	f.adopt(catalog)
	for _, name := range slices.Sorted(maps.Keys(f.members)) {
		if err := visit(source.Item[Member]{Op: source.Put, Name: name, Object: f.members[name]}); err != nil {
			return source.Page{}, err
		}
	}
	return source.Page{}, nil
}

func (f *follower) checkNames(catalog *Catalog) error {
	for _, name := range f.names {
		_, err := catalog.Resolve(name)
		unknown, isUnknown := errors.AsType[*UnknownError](err)
		switch {
		case err == nil:
		case !isUnknown:
			return err
		case !f.keepTrying && (!unknown.Installable || unknown.Similar != ""):
			return &source.Error{Class: source.Refused, Err: err}
		}
	}
	return nil
}

// readComplete gives a server that is starting some time. Until it is ready, it may leave its custom resources out.
func (f *follower) readComplete(ctx context.Context) (*Catalog, error) {
	for range startupChecks {
		_, err := f.client.document(ctx, "readyz") // which is no document, so only the status tells
		if !apierrors.IsInternalError(err) {
			break
		}
		if err := pipe.Sleep(ctx, time.Second); err != nil {
			return nil, err
		}
	}
	return f.client.Read(ctx, f.names...)
}

// adopt chooses the members. A kind stays as it was chosen for as long as the server has it, so neither
// a new preferred version nor a new kind with the same short name disturbs the reader.
func (f *follower) adopt(catalog *Catalog) {
	catalog.warn = func(string) {} // checkNames has warned
	chosen, mayLack := map[string][]kube.Resource{}, false
	var all []kube.Resource
	for _, name := range f.names {
		kept := slices.DeleteFunc(slices.Clone(f.chosen[name]), catalog.hasLost)
		match, err := catalog.Resolve(name)
		if match.IsSet || len(kept) == 0 {
			kept = Distinct(append(kept, f.inSavedVersions(catalog, match.Resources)...))
			mayLack = mayLack || match.IsSet || err != nil
		}
		chosen[name] = kept
		all = append(all, kept...)
	}

	f.chosen, f.members = chosen, map[string]Member{}
	f.pause = min(max(time.Duration(catalog.requests)*pollPerRequest, shortestPoll), longestPoll)
	for _, resource := range Distinct(all) {
		f.members[resource.String()] = Member{Resource: resource}
		delete(f.savedVersions, resource.String())
	}
	for version := range catalog.broken {
		isFollowed := slices.ContainsFunc(all, func(r kube.Resource) bool { return r.Group == version.Group })
		if mayLack && !isFollowed && !isMetrics(version.Group) && f.mayName(version.Group) {
			f.addStandIns(version.Group)
		}
	}
}

// inSavedVersions replaces the preferred version by that of an earlier run, if the server still has it.
func (f *follower) inSavedVersions(catalog *Catalog, resources []kube.Resource) []kube.Resource {
	for i, saved := range resources {
		saved.Version = f.savedVersions[saved.String()]
		if saved.Version != "" && !catalog.hasLost(saved) {
			resources[i] = saved
		}
	}
	return resources
}

// addStandIns is for a group that does not answer. Each kind of an earlier run gets a
// stand-in too. Otherwise a checkpoint would take it for gone, and withdraw its objects.
func (f *follower) addStandIns(group string) {
	standIn := Member{Fault: fmt.Sprintf("the API group %s does not answer, so its kinds are not known", group)}
	f.members[group] = standIn
	for resource := range f.savedVersions {
		if _, itsGroup, _ := strings.Cut(resource, "."); itsGroup == group {
			f.members[resource] = standIn
		}
	}
}

// mayName reports whether some name could stand for a kind of this group.
func (f *follower) mayName(group string) bool {
	return slices.ContainsFunc(f.names, func(name string) bool {
		_, qualifier, _ := strings.Cut(strings.ToLower(name), ".")
		return strings.HasPrefix(group, groupIn(qualifier))
	})
}

// isMetrics is true of the aggregated APIs that are most often down. They have nothing that can be watched.
func isMetrics(group string) bool { return strings.HasSuffix("."+group, ".metrics.k8s.io") }

// hasLost is false while the resource's group does not answer.
func (c *Catalog) hasLost(resource kube.Resource) bool {
	isServed := slices.ContainsFunc(c.resources, func(r metav1.APIResource) bool { return resourceOf(r) == resource })
	return !isServed && c.broken[resource.GroupVersionResource().GroupVersion()] == nil
}

func (f *follower) Watch(ctx context.Context, _ source.WatchRequest) (source.Watcher[Member], error) {
	return &poller{ctx: ctx, follower: f}, nil
}

// A poller is the watch of a follower.
type poller struct {
	ctx context.Context
	*follower
	pending []source.Item[Member]
}

func (p *poller) Close() {}

func (p *poller) Next() (item source.Item[Member], _ error) {
	if len(p.pending) == 0 {
		if err := p.poll(); err != nil {
			return item, err
		}
	}
	item, p.pending = p.pending[0], p.pending[1:]
	return item, nil
}

func (p *poller) poll() error {
	if err := pipe.Sleep(p.ctx, p.pause); err != nil {
		return err
	}
	catalog, err := p.client.Read(p.ctx, p.names...)
	if err == nil && p.losesAKind(catalog) {
		// A kind that leaves takes all its objects along, so one reading is not enough.
		_ = pipe.Sleep(p.ctx, 2*DocumentAge) // the reading sees the end of the context
		catalog, err = p.readComplete(p.ctx)
	}
	if err != nil {
		return err
	}

	before := p.members
	p.adopt(catalog)
	// The kinds of a group that is back join before its stand-in leaves, or the stream would look complete for a moment.
	for _, name := range slices.Sorted(maps.Keys(p.members)) {
		if p.members[name] != before[name] {
			p.pending = append(p.pending, source.Item[Member]{Op: source.Put, Name: name, Object: p.members[name]})
		}
	}
	for _, name := range slices.Sorted(maps.Keys(before)) {
		if _, stays := p.members[name]; !stays {
			p.pending = append(p.pending, source.Item[Member]{Op: source.Delete, Name: name, Object: before[name]})
		}
	}
	p.pending = append(p.pending, source.Item[Member]{Op: source.Progress})
	return nil
}

func (f *follower) losesAKind(catalog *Catalog) bool {
	for _, member := range f.members {
		if member.Fault == "" && catalog.hasLost(member.Resource) {
			return true
		}
	}
	return false
}
