package grpcresolver

import (
	"encoding/json"
	"maps"
	"reflect"
	"strings"

	"google.golang.org/grpc/grpclog"
	"google.golang.org/grpc/resolver"
)

// serviceConfigs are what the resolver gives one client.
//
// gRPC sends all calls to one address unless a service config says otherwise, and it drops the client's
// default config as soon as a resolver gives one. So the resolver adds its policy to the client's config.
type serviceConfigs struct {
	// balancing has round_robin, unless the client has chosen a policy.
	balancing string

	// empty has pick_first. For an empty set, other policies drop the resolver's
	// error, and tell callers only "no children to pick from".
	empty string
}

func configsFor(client resolver.ClientConn) serviceConfigs {
	own := defaultConfigOf(client)
	var members map[string]json.RawMessage
	_ = json.Unmarshal([]byte(own), &members) // grpc.NewClient has refused a config that is not valid
	hasPolicy := false
	maps.DeleteFunc(members, func(name string, value json.RawMessage) bool {
		isPolicy := strings.EqualFold(name, "loadBalancingConfig") || strings.EqualFold(name, "loadBalancingPolicy")
		hasPolicy = hasPolicy || isPolicy && string(value) != "null"
		return isPolicy
	})
	with := func(policy string) string {
		config := map[string]json.RawMessage{"loadBalancingConfig": json.RawMessage(`[{"` + policy + `":{}}]`)}
		maps.Copy(config, members)
		text, _ := json.Marshal(config) // it came from JSON
		return string(text)
	}
	if hasPolicy {
		return serviceConfigs{own, with("pick_first")}
	}
	return serviceConfigs{with("round_robin"), with("pick_first")}
}

// defaultConfigOf returns the argument of the client's grpc.WithDefaultServiceConfig, or "". gRPC has
// no call for that, so this reads its private fields. A test notices if a release renames them.
func defaultConfigOf(client resolver.ClientConn) string {
	v := reflect.Indirect(reflect.ValueOf(client))
	for _, name := range []string{"cc", "dopts", "defaultServiceConfigRawJSON"} {
		if v.Kind() != reflect.Struct || !v.FieldByName(name).IsValid() {
			grpclog.Errorf("grpcresolver: cannot read the client's default service config in this release of gRPC; " +
				"if there is one, pass grpc.WithDisableServiceConfig too, or it is ignored")
			return ""
		}
		v = reflect.Indirect(v.FieldByName(name))
	}
	if v.Kind() != reflect.String {
		return ""
	}
	return v.String()
}
