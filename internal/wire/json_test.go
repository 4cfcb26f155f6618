package wire_test

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"net/netip"
	"reflect"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"
	kjson "sigs.k8s.io/json"

	"github.com/kubestream/kubestream/internal/wire"
	"github.com/kubestream/kubestream/test/rig/must"
)

// A sampler is a custom resource with a field of every sort that JSON can fill.
type sampler struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              *sample        `json:"spec"`
	Status            map[string]any `json:"status"`
}

func (*sampler) DeepCopyObject() runtime.Object { panic("not used") }

type sample struct {
	promoted
	Untagged string
	Text     string                       `json:"s"`
	Flag     *bool                        `json:"b"`
	Small    int8                         `json:"i"`
	Large    int64                        `json:"l"`
	Unsigned uint16                       `json:"u"`
	Float    float32                      `json:"f"`
	Number   json.Number                  `json:"n"`
	Bytes    []byte                       `json:"y"`
	Pair     [2]int                       `json:"a"`
	Anything any                          `json:"x"`
	Labels   map[string]string            `json:"m"`
	ByNumber map[int]string               `json:"k"`
	ByAddr   map[netip.Addr]bool          `json:"h"`
	Children []*sample                    `json:"c"`
	Named    map[string]sample            `json:"d"`
	Amounts  map[string]resource.Quantity `json:"q"`
	Limit    *resource.Quantity           `json:"z"`
	Port     intstr.IntOrString           `json:"p"`
	When     metav1.Time                  `json:"t"`
	Standard time.Time                    `json:"w"`
	Address  netip.Addr                   `json:"ip"`
	Raw      runtime.RawExtension         `json:"r"`
	Quoted   struct {
		N int `json:"n,string"`
	} `json:"o"`
	Clashing struct {
		promoted
		rival
	} `json:"g"`
	Pointing struct{ *Pointed } `json:"j"`
}

type (
	promoted struct{ E string }
	rival    struct{ E string }
	Pointed  struct{ E string }
)

var samples = []string{
	`"s":"plain","E":"e","Untagged":"u","untagged":7,"b":true,"i":-128,"l":9223372036854775807,"u":65535,"f":1.5e3,"n":1.50`,
	`"s":"\"\\\/\b\f\n\r\t\u00e9\ud83d\ude00\ud83d é","\u0045":"escaped key","y":"aGk=","a":[1,2,3]`,
	"\"s\":\"bad \xff UTF-8\", \"m\" : { \"a\\\\\" : \"\\\\\" , \"b\":null } ,\t\"k\":{\"7\":\"x\"},\"h\":{\"::1\":true}",
	`"x":[1,-0,1.0,1e2,9223372036854775808,null,true,"",{},[],{"spec":{"fieldsV1":{}}}]`,
	`"c":[{"s":"a"},null,{"c":[]}],"d":{"a":{"i":1},"b":null},"q":{"cpu":"500m","n":2},"z":"512Mi","p":"http"`,
	`"t":"2024-05-06T07:08:09+02:00","w":"2024-05-06T07:08:09.5Z","ip":"10.0.0.1","r":{"any": ["thing"]},"o":{"n":"7"},"g":{"E":"x"},"j":{"E":"x"}`,
	`"s":null,"b":null,"i":null,"y":null,"x":null,"m":null,"c":null,"d":null,"t":null,"ip":null,"r":null,"p":null,"g":null`,
	`"m":{},"c":[],"d":{},"y":"","unknown":{"}":"]","\\":["\\\"{"]}`,
	`"m":{"k:{\"a\":1}":"\"","\"b":"\"\n","\"é":"` + strings.Repeat(`\"`, 70) + `"}`,
	`"s":7`, `"b":"true"`, `"i":128`, `"i":1.0`, `"u":-1`, `"x":1e999`, `"y":"?"`, `"y":[1,2]`, `"m":{"a":1}`, `"m":[]`, `"c":{}`,
	`"t":""`, `"t":7`, `"ip":"x"`, `"ip":7`, `"z":"x"`, `"d":{"a":[]}`, `"n":"x"`,
}

func sampleObject(members string) []byte {
	return []byte(`{"kind":"Sampler","metadata":{"name":"a","managedFields":[{"fieldsV1":{"f:spec":{"k:{\"a\":1}":{}}}}]},` +
		`"spec":{` + members + `},"status":{` + members + `}}`)
}

// hasRepeatedKey is true of JSON that no server writes, and for which parsers differ.
func hasRepeatedKey(body []byte) bool {
	var value any
	repeated, err := kjson.UnmarshalStrict(body, &value, kjson.DisallowDuplicateFields)
	return len(repeated) > 0 || err != nil
}

// againstStandardParser returns a function that decodes an object as a sampler and as a map, and checks both.
func againstStandardParser(t testing.TB) func(t *testing.T, body []byte) {
	decoders := map[reflect.Type]*wire.Decoder{}
	for _, want := range []reflect.Type{reflect.TypeFor[*sampler](), reflect.TypeFor[map[string]any]()} {
		plan, err := wire.NewPlan(want, nil, wire.Options{})
		must.OK(t, err)
		decoders[want] = plan.NewDecoder()
	}
	bases := map[reflect.Type]reflect.Value{} // keeps the last object alive, so that the next is decoded beside it
	return func(t *testing.T, body []byte) {
		body = bytes.TrimLeft(body, " \n\r\t")
		wellFormed := json.Valid(body) && body[0] == '{' && !hasRepeatedKey(body)
		for typ, decoder := range decoders {
			want := reflect.New(typ)
			wantErr := kjson.UnmarshalCaseSensitivePreserveInts(body, want.Interface())
			for _, got := range []reflect.Value{reflect.New(typ), reflect.New(typ)} { // the second reuses the parts of the first
				input := bytes.Clone(body)
				err := decoder.Decode(wire.Raw{Body: input, UID: "a"}, got.Elem())
				clear(input)
				if err == nil {
					bases[typ] = got
				}
				if wellFormed && ((err == nil) != (wantErr == nil) || err == nil && !reflect.DeepEqual(got.Interface(), want.Interface())) {
					t.Errorf("%s as %s:\n got %+v, %v\nwant %+v, %v", body, typ, got.Elem(), err, want.Elem(), wantErr)
				}
			}
		}
	}
}

func FuzzJSONAgreesWithTheStandardParser(f *testing.F) {
	for _, base := range samples[:8] {
		for _, members := range samples {
			f.Add(sampleObject(base), sampleObject(members))
		}
	}
	agree := againstStandardParser(f)
	f.Fuzz(func(t *testing.T, base, body []byte) {
		agree(t, base)
		agree(t, body)
	})
}

func TestEverySortOfValueInEverySortOfFieldDecodesAsWithTheStandardParser(t *testing.T) {
	agree := againstStandardParser(t)
	values := strings.Fields(`null true false 0 -0 7 -129 1.0 1e2 999999999999999999 -9223372036854775808 9223372036854775808
		"" "7" "null" "aGk=" "aG\nk=" "\u0031" "\u0000" "::1" "2024-05-06T07:08:09Z" "2024-05-06T07:08:09.5-01:00" [] {}`)
	for field := range reflect.TypeFor[sample]().Fields() {
		for _, value := range values {
			for _, form := range []string{`%s`, `[%s]`, `{"1":%s}`} {
				agree(t, sampleObject(fmt.Sprintf("%q:"+form, cmp.Or(field.Tag.Get("json"), "E"), value)))
			}
		}
	}
}

func TestEveryFixtureDecodesFromJSONAsWithTheStandardParser(t *testing.T) {
	for _, f := range fixtures(t) {
		var indented bytes.Buffer
		must.OK(t, json.Indent(&indented, f.json.Body, "", "\t"))
		for _, body := range [][]byte{f.json.Body, indented.Bytes()} {
			if got, want := decode(t, f.api, nil, wire.Raw{Body: body}), parseJSON(t, f.api, body); !reflect.DeepEqual(got, want) {
				t.Errorf("%s:\n got %v\nwant %v", f.name, got, want)
			}
			got := decode(t, reflect.TypeFor[unstructured.Unstructured](), nil, wire.Raw{Body: body}).(*unstructured.Unstructured)
			if want := parseJSON(t, reflect.TypeFor[map[string]any](), body); !reflect.DeepEqual(&got.Object, want) {
				t.Errorf("%s, unstructured:\n got %v\nwant %v", f.name, got, want)
			}
		}
	}
}

func TestMalformedJSONInAWantedFieldIsAnError(t *testing.T) {
	for _, members := range []string{
		`"i":01`, `"i":-`, `"i":+1`, `"b":tru`, `"b":truer`, `"s":"\x"`, "\"s\":\"\n\"", `"s":"a" "b"`, `"s"`, `"s":`, `s:1`,
		`"c":[,]`, `"c":[{},]`, `"c":[}`, `"m":{"a":"b",}`, `"x":[nul]`, `"x":1.`, `"x":1e999`, `"r":{"a":b}`, `"t":nope`,
	} {
		for _, want := range []reflect.Type{reflect.TypeFor[sampler](), reflect.TypeFor[map[string]any]()} {
			t.Run(members, func(t *testing.T) { decodeError(t, want, wire.Raw{Body: sampleObject(members)}) })
		}
	}
}

func TestAJSONErrorNamesItsFieldAndShowsNoText(t *testing.T) {
	got := decodeError(t, reflect.TypeFor[sampler](), wire.Raw{Body: sampleObject(`"c":[{"i":"secret"}]`)})
	if !strings.HasPrefix(got, "spec.c.i: ") || strings.Contains(got, "secret") {
		t.Error(got)
	}
}

// The scanner takes eight bytes at a time, so each value is tried at every offset.
func FuzzTheScannerFindsTheEndOfAnyValue(f *testing.F) {
	for _, members := range append(samples, `"\\\\\\\\\\\\\\\\\\\"":[[[[[[[[[[{}]]]]]]]]]],"{{{{{{{{\\":"ÛÝûýܢ"`) {
		f.Add([]byte("{" + members + "}"))
	}
	f.Fuzz(func(t *testing.T, value []byte) {
		if !json.Valid(value) || bytes.Count(value, []byte("["))+bytes.Count(value, []byte("{")) >= wire.MaxDepth {
			return
		}
		for offset := range 8 {
			want := "[" + strings.Repeat(" ", offset) + string(value) + "]"
			_, object, err := wire.NewWatchReader(strings.NewReader(`{"object":`+want+`,"type":"ADDED"}`), wire.JSON).Next()
			if err != nil || string(object.Body) != want {
				t.Fatalf("got %s, %v; want %s", object.Body, err, want)
			}
		}
	})
}
