// Package yamlsize tells how large a YAML document becomes when its aliases are written out.
package yamlsize

// Of adds up the strings of a value that go.yaml.in/yaml/v2 has decoded. The decoder itself limits
// how many there are. The aliases of a string share its memory, but a conversion to JSON copies each.
func Of(decoded any) (size int64) {
	switch decoded := decoded.(type) {
	case string:
		return int64(len(decoded))
	case []any:
		for _, element := range decoded {
			size += Of(element)
		}
	case map[any]any:
		for key, member := range decoded {
			size += Of(key) + Of(member)
		}
	}
	return size
}
