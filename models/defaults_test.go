package models

import (
	"encoding/json"
	"reflect"
	"testing"
)

func TestWithDefaults(t *testing.T) {
	const want = `{"enabled":null,"address":"nomad","port":4646,"namespace":"*","retry_timeout":15,` +
		`"server_slots_base":10,"server_slots_growth_type":"linear","server_slots_growth_increment":10,` +
		`"balance":"roundrobin","tag_prefix":"haproxy","exposed_by_default":true}`
	if got, err := json.Marshal(Nomad{Address: "nomad"}.WithDefaults()); string(got) != want {
		t.Errorf("got %s, %v", got, err)
	}
}

// Reflection makes this fail for a field that is added and then forgotten.
func TestWithDefaultsKeepsValuesAndSharesNoMemory(t *testing.T) {
	var n Nomad
	for _, field := range reflect.ValueOf(&n).Elem().Fields() {
		switch field.Kind() {
		case reflect.Pointer:
			field.Set(reflect.New(field.Type().Elem()))
		case reflect.Slice:
			field.Set(reflect.ValueOf([]string{"x"}))
		case reflect.Bool:
			field.SetBool(true)
		default:
			field.SetString("x")
		}
	}
	got := n.WithDefaults()
	if !reflect.DeepEqual(got, n) {
		t.Errorf("got %+v, want %+v", got, n)
	}
	for field, value := range reflect.ValueOf(got).Fields() {
		if (value.Kind() == reflect.Pointer || value.Kind() == reflect.Slice) && value.Pointer() == reflect.ValueOf(n).FieldByIndex(field.Index).Pointer() {
			t.Errorf("%s is shared", field.Name)
		}
	}
}
