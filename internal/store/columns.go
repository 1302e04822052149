package store

import (
	"database/sql"
	"encoding/json"
	"time"
)

// A column converts a stored value as it is scanned.
type column[T any] func(T) error

func (convert column[T]) Scan(src any) error {
	var v sql.Null[T]
	if err := v.Scan(src); err != nil {
		return err
	}
	return convert(v.V)
}

func asTime(t *time.Time) sql.Scanner {
	return column[int64](func(micros int64) error {
		*t = instant(micros)
		return nil
	})
}

func asJSON(v any) sql.Scanner {
	return column[[]byte](func(data []byte) error { return json.Unmarshal(data, v) })
}
