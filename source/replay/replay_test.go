package replay_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"golang.org/x/text/encoding/unicode"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubestream/kubestream"
	"github.com/kubestream/kubestream/source/replay"
	"github.com/kubestream/kubestream/source/sourcetest"
	"github.com/kubestream/kubestream/stream"
)

type configMap struct {
	Data struct {
		V string `json:"v"`
	} `json:"data"`
}

// play returns the events as short strings, checked against the contract. A + marks Continues.
func play(r io.Reader) (string, error) {
	var events []string
	s := sourcetest.Check(kubestream.Pipeline(replay.New[configMap](r))).Start(context.Background())
	for ev := range s.Events() {
		text := ev.String()
		if ev.Type.IsChange() {
			text += "=" + ev.Object.Data.V
		}
		if ev.Continues {
			text += "+"
		}
		events = append(events, text)
	}
	return strings.Join(events, ", "), s.Err()
}

func object(name, v string) string {
	return fmt.Sprintf(`{"apiVersion":"v1","data":{"v":%q},"kind":"ConfigMap","metadata":{"name":%q,"uid":"u%s"}}`, v, name, name)
}

func event(kind, object string) string { return `{"type":"` + kind + `","object":` + object + "}\n" }

func line(kind, name, more string) string {
	return fmt.Sprintf(`{"type":%q,"name":%q,"uid":"u%s"%s,"object":{"data":{"v":"1"}}}`+"\n", kind, name, name, more)
}

func list(items ...string) string {
	return `{"apiVersion":"v1","items":[` + strings.Join(items, ",") + `],"kind":"List","metadata":{"resourceVersion":""}}` + "\n"
}

func table(object string) string {
	return `{"kind":"Table","metadata":{},"rows":[{"cells":["a"],"object":` + object + `}]}`
}

const (
	continues = `,"continues":true`
	synced    = `{"type":"SYNCED","cursor":"5"}` + "\n"
)

var forms = []struct{ name, input, want string }{
	{"nothing", "", "synced (listed)"},
	{"bare objects", object("a", "1") + object("a", "1") + object("a", `"} \\`), `synced (listed), added a=1, modified a="} \\`},
	{
		"watch events", event("ADDED", object("a", "1")) + event("MODIFIED", object("a", "é  😀")) + event("DELETED", object("a", "3")),
		"synced (listed), added a=1, modified a=é  😀, deleted a (removed)=é  😀",
	},
	{
		"a raw body with a bookmark and an error",
		event("BOOKMARK", `{"metadata":{"resourceVersion":"7"}}`) + event("ERROR", `{"kind":"Status","message":"too old","code":410}`) + event("ADDED", object("a", "1")),
		"synced (listed), stale, synced (resumed), added a=1",
	},
	{"an empty list", `{"kind":"PodList","items":null,"metadata":{}}`, "synced (listed)"},
	{
		"two lists", list(object("a", "1"), object("b", "1")) + list(object("b", "2"), object("c", "1")),
		"added a=1+, added b=1+, synced (listed), deleted a (missed)=1+, modified b=2+, added c=1+, synced (listed)",
	},
	{
		"pages", `{"metadata":{"continue":"x"},"items":[` + object("a", "1") + "]}" + list(object("b", "1")),
		"added a=1+, added b=1+, synced (listed)",
	},
	{"a Table", table(object("a", "1")), "added a=1+, synced (listed)"},
	{"a watch of Tables", event("ADDED", table(object("a", "1"))), "synced (listed), added a=1"},
	{
		"objects with a field called items or type",
		`{"items":[1,2],"metadata":{"name":"a"},"type":"Opaque"} {"items":{"items":[]},"metadata":{"name":"b"}}`,
		"synced (listed), added a=, added b=",
	},
	{
		"an object that does not fit the type", list(`{"metadata":{"name":"a"},"data":7}`, object("b", "1")),
		"added b=1+, skipped a+, synced (listed)",
	},
	{
		"a cause that no list implies", line("ADDED", "a", continues) + synced + line("DELETED", "a", `,"cause":"filtered"`+continues) + synced,
		"added a=1+, synced (listed), deleted a (filtered)=1+, synced (listed)",
	},
	{
		"several origins",
		line("ADDED", "a", continues) + `{"type":"SYNCED","origin":"x","synced":false}` + line("ADDED", "b", continues) + `{"type":"SYNCED","origin":"y","synced":true}`,
		"added a=1+, added b=1+, synced (listed)",
	},
}

func TestEveryFormPlaysAlikeHoweverItWasSaved(t *testing.T) {
	indented := func(text string) string {
		var out bytes.Buffer
		for decoder := json.NewDecoder(strings.NewReader(text)); decoder.More(); out.WriteString("\n\n") {
			var value json.RawMessage
			if err := errors.Join(decoder.Decode(&value), json.Indent(&out, value, "", "    ")); err != nil {
				t.Fatal(err)
			}
		}
		return out.String()
	}
	windows := func(text string) string { return strings.ReplaceAll(indented(text), "\n", "\r\n") }
	utf16 := func(order unicode.Endianness) func(string) string {
		return func(text string) string {
			encoded, _ := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(windows(text))
			return encoded
		}
	}
	for how, save := range map[string]func(string) string{
		"clean": strings.Clone, "indented": indented, "CRLF": windows,
		"BOM":      func(text string) string { return "\ufeff" + text },
		"UTF-16LE": utf16(unicode.LittleEndian), "UTF-16BE": utf16(unicode.BigEndian),
	} {
		for _, form := range forms {
			got, err := play(iotest.HalfReader(strings.NewReader(save(form.input))))
			if got != form.want || err != nil {
				t.Errorf("%s, %s:\n got %s, %v\nwant %s", form.name, how, got, err, form.want)
			}
		}
	}
}

// Never edit this recording: it stands for the files that users have kept.
func TestAVersion1RecordingAlwaysOpens(t *testing.T) {
	file, err := os.Open("testdata/v1.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	want := strings.Join([]string{
		"added prod/a=1+, added prod/b=1+, added prod/c=1+, synced (listed), modified prod/a=2, skipped prod/b",
		"stale, synced (resumed), deleted prod/c (replaced)=1+, added prod/c=1+, progress",
		"stale, deleted prod/a (missed)=2+, modified prod/b=2+, added prod/d=1+, unskipped prod/b+, synced (listed)",
		"deleted prod/d (removed)=1, stale, synced (reset)",
	}, ", ")
	if got, err := play(file); got != want || err != nil {
		t.Errorf("got  %s, %v\nwant %s", got, err, want)
	}
}

func TestABadEntryEndsTheStreamAfterAllBeforeIt(t *testing.T) {
	good := event("ADDED", object("a", "1"))
	for _, c := range []struct{ input, problem string }{
		{good + "\n\n" + good[:30], "line 4: entry 2: it is cut off"},
		{good + "{\n\"type\":\n\n nope}", "line 2: entry 2: it is not valid JSON: invalid character 'o' in literal null (expecting 'u'), at line 5"},
		{good + "NAME READY\n", "line 2: entry 2: it is not a JSON object; record with -o json"},
		{good + "[]", "it is an array"},
		{good + "{}", "it is neither an event"},
		{good + `{"type":7}`, "its field type has the wrong type"},
		{good + `{"type":"ADDED"}`, "it has no object"},
		{good + event("ADDED", "{}"), "no metadata.name"},
		{good + event("CREATED", "{}"), `"CREATED" is not a type of event`},
		{good + `{"kind":"Status","metadata":{},"message":"forbidden"}`, "an error from the server: forbidden"},
		{good + `{"kind":"Pod","metadata":{"name":"a"}}`, `several kinds of object, among them "ConfigMap", "Pod"`},
		{good + "{\"metadata\":{\"name\":\"caf\xe9\"}}", "it is not UTF-8"},
		{line("ADDED", "a", continues), "line 1: the recording is cut off inside a batch"},
		{line("ADDED", "a", continues) + "{", "line 2: entry 2: it is cut off"},
		{"{\"items\":[\n" + object("a", "1") + ",\n{\"meta", "line 1: entry 1: it is cut off, at line 3"},
		{list(object("a", "1"), "\n7", object("b", "1")), "item 2, which ends at line 2: it has no object"},
	} {
		got, err := play(strings.NewReader(c.input))
		if got != "synced (listed), added a=1" || err == nil || !strings.Contains(err.Error(), c.problem) {
			t.Errorf("%q: got %s, %v; want the error %q", c.input, got, err, c.problem)
		}
	}
}

func TestAFailingReaderEndsTheStreamWithItsError(t *testing.T) {
	failure := errors.New("disk on fire")
	got, err := play(io.MultiReader(strings.NewReader(list(object("a", "1"))), iotest.ErrReader(failure)))
	if got != "added a=1+, synced (listed)" || !errors.Is(err, failure) {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestTheItemsOfAServersListGetItsKind(t *testing.T) {
	r := strings.NewReader(`{"kind":"SecretList","apiVersion":"v1","metadata":{"resourceVersion":"9"},"items":[{"metadata":{"name":"a"}}]}`)
	s := kubestream.Pipeline(replay.New[*unstructured.Unstructured](r)).Start(t.Context())
	defer s.Close()
	if ev := <-s.Events(); ev.Object.GetKind() != "Secret" || ev.Object.GetAPIVersion() != "v1" || ev.Cursor != "9" {
		t.Errorf("got %+v", ev)
	}
}

func TestALivePipeFlowsIsNeverStaleAndCanBeLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, w := io.Pipe()
		defer w.Close()
		options := kubestream.Options[configMap]{StallTimeout: 2 * time.Second}
		s := kubestream.Pipeline(replay.New[configMap](r), options).Start(t.Context())
		var got []stream.Type
		for _, v := range []string{"1", "2"} {
			time.Sleep(5 * time.Minute)
			io.WriteString(w, object("a", v)) //nolint:errcheck // a failure would hang below
			for ev := range s.Events() {
				if got = append(got, ev.Type); ev.Type.IsChange() {
					break
				}
			}
		}
		s.Close()
		if !slices.Equal(got, []stream.Type{stream.Synced, stream.Added, stream.Modified}) || s.Err() != nil {
			t.Errorf("got %v, %v", got, s.Err())
		}
	})
}

func TestASecondRunIsRefused(t *testing.T) {
	p := kubestream.Pipeline(replay.New[configMap](strings.NewReader(list())))
	ignore := func(stream.Event[configMap]) error { return nil }
	if first, second := p.Each(t.Context(), ignore), p.Each(t.Context(), ignore); first != nil || second == nil {
		t.Errorf("got %v, then %v", first, second)
	}
}

func FuzzAnyInputGivesAValidHistoryOrAnErrorWithItsLine(f *testing.F) {
	for _, form := range forms {
		f.Add([]byte(form.input))
	}
	for input := range yamlForms {
		f.Add([]byte(input))
	}
	f.Add([]byte(listOf("east/a") + listOf() + listOf("west/a")))
	recording, err := os.ReadFile("testdata/v1.jsonl")
	if err != nil {
		f.Fatal(err)
	}
	f.Add(recording)
	f.Add([]byte(list() + "==== START logs for a ====\nx==== END logs for a ====\n" + list()))
	f.Fuzz(func(t *testing.T, input []byte) {
		live := map[stream.Key]bool{}
		err := kubestream.Pipeline(replay.New[configMap](bytes.NewReader(input))).Each(t.Context(), func(ev stream.Event[configMap]) error {
			if ev.Type.IsChange() {
				if live[ev.Key] == (ev.Type == stream.Added) || ev.Key.Name == "" {
					t.Errorf("%v is out of turn", ev)
				}
				live[ev.Key] = ev.Type != stream.Deleted
			}
			return nil
		})
		if err != nil && !strings.Contains(err.Error(), " recording: line ") {
			t.Errorf("the error has no position: %v", err)
		}
	})
}
