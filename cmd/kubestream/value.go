package main

import (
	"encoding/json"
	"strconv"
	"strings"
	"unicode"
)

const valueWidth = 60

func formatValue(value any) string {
	switch value := value.(type) {
	case nil:
		return "<none>"
	case string:
		if value != "" && !strings.ContainsAny(value, ` ,"`) {
			return value
		}
		return strconv.Quote(value)
	default:
		data, _ := json.Marshal(value) // it came from JSON
		return string(data)
	}
}

// mayBeSecret is true of a Secret, and of a recorded object that has data but does not name its kind.
func mayBeSecret(o object) bool {
	kind, _ := o["kind"].(string)
	return strings.EqualFold(kind, "Secret") || kind == "" && (o["data"] != nil || o["stringData"] != nil)
}

// isPlainKey reports whether a key can stand in a path without quotes.
func isPlainKey(key string) bool {
	return key != "" && !strings.ContainsFunc(key, func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("-_/:", r)
	})
}
