package replay

import (
	"encoding/json"
	"errors"
	"fmt"
)

// rowsOf returns the objects in the rows of a Table, which is what the server sends for kubectl's columns.
func rowsOf(data []byte) ([]value, error) {
	var table struct {
		Rows []struct {
			Object *json.RawMessage `json:"object"`
		} `json:"rows"`
	}
	if err := decode(data, &table); err != nil {
		return nil, err
	}
	var objects []value
	for _, row := range table.Rows {
		if row.Object == nil {
			return nil, errors.New("it is a Table without the objects of its rows; record with -o json, or request the Table with includeObject=Object")
		}
		objects = append(objects, value{json: *row.Object})
	}
	return objects, nil
}

// onlyRowOf returns the object of a watch event that came as a Table.
func onlyRowOf(data []byte) ([]byte, error) {
	objects, err := rowsOf(data)
	if err != nil {
		return nil, err
	}
	if len(objects) != 1 {
		return nil, fmt.Errorf("its object is a Table with %d rows, but an event is about one object", len(objects))
	}
	return objects[0].json, nil
}
