package derive_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/kubestream/kubestream/source"
	"github.com/kubestream/kubestream/stream"
	"github.com/kubestream/kubestream/stream/derive"
	"github.com/kubestream/kubestream/test/rig/eventtest"
)

// listOf is a finite pipeline that sends these events as its one list.
func listOf(events ...event) stream.Pipeline[string] {
	return func(ctx context.Context, out chan<- event) error {
		for _, ev := range events {
			ev.Continues = true
			if err := stream.Send(ctx, out, ev); err != nil {
				return err
			}
		}
		return stream.Send(ctx, out, event{Type: stream.Synced, Cause: stream.Listed, Health: healthy})
	}
}

func added(k stream.Key, value string) event { return event{Type: stream.Added, Key: k, Object: value} }

func TestAJoinEndsWhenAllItsInputsHave(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		inner := resolve(derive.From(listOf(added(key("a"), "x"))), derive.From(listOf(added(key("x"), "y"))))
		r := eventtest.Start(t, resolve(derive.From(inner), derive.OnDemand(func(k stream.Key) stream.Pipeline[string] {
			return listOf(added(k, "1"))
		})))
		r.Expect("added a +", "synced (listed)")
		expectValue(t, r, "a", "1")
		if err := r.End(); err != nil {
			t.Error(err)
		}
	})
}

func TestAnOnDemandReadFindsItsObjectWhateverElseThePipelineSends(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		objects := derive.OnDemand(func(stream.Key) stream.Pipeline[string] {
			return listOf(
				added(stream.Key{Namespace: "dev", Name: "tls"}, "wrong"),
				added(stream.Key{Namespace: "prod", Name: "tls"}, "secret"),
				added(key("n1"), "node"),
			)
		})
		main := listOf(added(stream.Key{Origin: "east", Namespace: "prod", Name: "a"}, ""))
		r := eventtest.Start(t, derive.Map(derive.From(main), func(c *derive.Context, k stream.Key, _ string) (string, bool) {
			return text(objects.Get(c, k.WithName("tls"))) + " " + text(objects.Get(c, k.WithName("n1"))), true
		}))
		r.UntilOK()
		expectValue(t, r, "east:prod/a", "secret node")
	})
}

func TestAKeyOfTheWrongScopeIsNotTakenForAnAbsentObject(t *testing.T) {
	for _, c := range []struct {
		onDemand            bool
		objectIn, keyIn, is string
	}{
		{false, "", "prod", "has a namespace"},
		{false, "prod", "", "has no namespace"},
		{true, "prod", "", "has no namespace"},
	} {
		synctest.Test(t, func(t *testing.T) {
			others := newObjects()
			var in getter = others.input()
			if c.onDemand {
				in = derive.OnDemand(others.open)
			}
			r := eventtest.Start(t, derive.Map(newObjects("a=x").input(), func(ctx *derive.Context, _ stream.Key, name string) (string, bool) {
				return text(in.Get(ctx, stream.Key{Namespace: c.keyIn, Name: name})), true
			}))
			r.UntilOK()
			expectValue(t, r, "a", "error: not found") // an empty input cannot tell
			others.Put(c.objectIn, "x", "1")
			if got := r.Expect("modified a")[0].Object; !strings.Contains(got, c.is) {
				t.Errorf("%+v: the result is %q", c, got)
			}
			if !c.onDemand { // an input with keys of both shapes has no wrong one
				others.Put(c.keyIn, "y", "2")
				r.Expect("modified a")
				expectValue(t, r, "a", "error: not found")
			}
		})
	}
}

func TestAnUndecodableObjectIsNotAbsent(t *testing.T) {
	for _, onDemand := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			events := make(chan event, 10)
			var others getter = derive.From(eventtest.Script(events))
			if onDemand {
				others = derive.OnDemand(func(stream.Key) stream.Pipeline[string] { return eventtest.Script(events) })
			}
			main := listOf(added(key("a"), "x"), event{Type: stream.Skipped, Key: key("b"), Err: errDown})
			r := eventtest.Start(t, resolve(derive.From(main), others))
			events <- event{Type: stream.Skipped, Key: key("x"), Err: errors.New("garbled"), Continues: true}
			events <- event{Type: stream.Synced, Cause: stream.Listed, Health: healthy}
			r.Expect("added a +", "skipped b +", "synced (listed)")
			expectValue(t, r, "a", "error: garbled")
			events <- event{Type: stream.Unskipped, Key: key("x")}
			r.Expect("modified a")
			expectValue(t, r, "a", "error: not found")
		})
	}
}

func TestMistakesEndTheJoinWithTheirCause(t *testing.T) {
	main := derive.From(listOf(added(key("a"), "a")))
	calling := func(do func(*derive.Context)) stream.Pipeline[string] {
		return derive.Map(main, func(c *derive.Context, _ stream.Key, _ string) (string, bool) {
			do(c)
			return "", true
		})
	}
	readingItself := func(between func(stream.Pipeline[string]) stream.Pipeline[string]) stream.Pipeline[string] {
		var self *derive.Input[string]
		join := calling(func(c *derive.Context) { _, _ = self.Get(c, key("a")) })
		self = derive.From(between(join))
		return join
	}
	wrongType := &source.Error{Class: source.Fatal, Err: errors.New("the type does not match")}
	for i, c := range []struct {
		join stream.Pipeline[string]
		want string
	}{
		{resolve(main, derive.OnDemand(func(stream.Key) stream.Pipeline[string] {
			return func(context.Context, chan<- event) error { return wrongType }
		})), `for "a": the type does not match`},
		{resolve(main, derive.OnDemand(func(stream.Key) stream.Pipeline[string] {
			return stream.Map(stream.Linger(listOf(), -1), func(l stream.Lingering[string]) string { return l.Object })
		})), "Linger needs"},
		{resolve(main, derive.From(func(context.Context, chan<- event) error { return nil })), "before its first list"},
		{calling(func(c *derive.Context) { _, _ = derive.From(listOf()).Get(c, key("a")) }), "made inside"},
		{calling(func(c *derive.Context) { byValue(main).Lookup(c, key("a")) }), "made inside"},
		{calling(func(*derive.Context) { runtime.Goexit() }), "ended its goroutine"},
		{readingItself(func(p stream.Pipeline[string]) stream.Pipeline[string] { return p }), "its own results"},
		{readingItself(func(p stream.Pipeline[string]) stream.Pipeline[string] { return stream.Map(p, strings.ToUpper) }), "its own results"},
	} {
		synctest.Test(t, func(t *testing.T) {
			r := eventtest.Start(t, c.join)
			if err := r.End(); err == nil || !strings.Contains(err.Error(), c.want) || r.Stats().Synced > 0 {
				t.Errorf("case %d ended with %v after %d Synced, want %q and none", i, err, r.Stats().Synced, c.want)
			}
		})
	}
}

func TestAMalformedReferenceFailsOnlyItsOwnRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		others := derive.OnDemand(func(stream.Key) stream.Pipeline[string] {
			return eventtest.Of(source.Invalid[string](errors.New("no such path")))
		})
		r := eventtest.Start(t, derive.Map(newObjects("a=x/y").input(), func(c *derive.Context, _ stream.Key, namespace string) (string, bool) {
			_, err := others.Get(c, stream.Key{Namespace: namespace, Name: "b"})
			return err.Error(), true
		}))
		r.UntilOK()
		if !strings.HasSuffix(r.View["a"], "no such path") {
			t.Errorf("a is %q", r.View["a"])
		}
		r.Quiet()
	})
}

func TestAPanicEndsTheProcess(t *testing.T) {
	const variable = "DERIVE_TEST_PANIC"
	if os.Getenv(variable) != "" {
		join := derive.Map(newObjects("a=1").input(), func(*derive.Context, stream.Key, string) (string, bool) { panic("my mistake") })
		defer func() { _ = recover() }() // as net/http would; it must not help
		_ = join.Each(t.Context(), func(event) error { return nil })
		return
	}
	cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$", "-test.timeout=1m")
	cmd.Env = append(os.Environ(), variable+"=1")
	if output, err := cmd.CombinedOutput(); err == nil || !strings.Contains(string(output), "panic: my mistake") {
		t.Errorf("the process ended with %v:\n%s", err, output)
	}
}

func TestNamesThatComeAndGoLeaveNothingBehind(t *testing.T) {
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	synctest.Test(t, func(t *testing.T) {
		events := make(chan event)
		main := derive.From(eventtest.Script(events))
		index := byValue(main)
		secrets := derive.OnDemand(func(stream.Key) stream.Pipeline[string] { return listOf() })
		r := eventtest.Start(t, derive.Map(main, func(c *derive.Context, k stream.Key, value string) (string, bool) {
			return text(main.Get(c, key(value))) + text(secrets.Get(c, k)) + names(index.Lookup(c, k)), true
		}))
		events <- event{Type: stream.Synced, Cause: stream.Listed, Health: healthy}
		r.UntilOK()
		const count = 5000
		before := heap()
		for i := range count {
			ev := added(key(fmt.Sprint("name-", i)), fmt.Sprint("value-", i))
			events <- ev
			r.Next()
			ev.Type, ev.Cause = stream.Deleted, stream.Removed
			events <- ev
			r.Next()
		}
		if grown := heap() - before; grown > 40*count {
			t.Errorf("the heap grew by %d bytes for each name", grown/count)
		}
	})
}
