package quarterdeck

import (
	"encoding/json"
	"time"
)

// Get reads one object, or nil if there is none. The namespace is "" for kinds that have none.
func Get[T any](kind Kind, namespace, name string) (*T, error) {
	object, err := getObject(kind, namespace, name)
	if _, found := object.Get(); err != nil || !found {
		return nil, err
	}
	value := new(T)
	return value, decode(object, value)
}

// List reads the objects of one namespace, or of all for "", ordered by namespace and name.
func List[T any](kind Kind, namespace string) ([]T, error) {
	objects, err := listObjects(kind, namespace)
	values := make([]T, len(objects))
	for at := 0; at < len(objects) && err == nil; at++ {
		err = json.Unmarshal([]byte(objects[at]), &values[at])
	}
	return values, err
}

// Reserve asks that no other object be admitted under this key until the expiry has passed. Only a
// validator may call it.
func Reserve(key string, expiry time.Duration) { reserve(key, uint64(expiry.Milliseconds())) }
