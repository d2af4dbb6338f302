package configuration

import (
	"reflect"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
)

// hostConfig stands for a host's own configuration struct.
type hostConfig struct {
	ServiceDiscovery struct {
		Nomads *Nomads `yaml:"nomads,omitempty"`
	} `yaml:"service_discovery"`
}

func readAsHost(t *testing.T, text string) (host hostConfig, saved string) {
	if err := yaml.Unmarshal([]byte(text), &host); err != nil {
		t.Fatal(err)
	}
	data, err := yaml.Marshal(host)
	if err != nil {
		t.Fatal(err)
	}
	return host, string(data)
}

func TestAHostReadsAndKeepsTheBlockAsLoadDoes(t *testing.T) {
	const path = "testdata/full.yaml"
	file, err := Load(path)
	if err != nil {
		t.Fatal(err)
	}
	data, _ := readAtMost(path, maxFileSize)
	text := string(data)
	for _, when := range []string{"as typed", "as the host saved it"} {
		var host hostConfig
		host, text = readAsHost(t, text)
		if got, err := host.ServiceDiscovery.Nomads.Sources(path); err != nil || !reflect.DeepEqual(got, file.Sources) {
			t.Errorf("%s: got %+v, %v", when, got, err)
		}
	}
}

func TestAHostsBlockTakesEverySpellingAndKeepsTextAsText(t *testing.T) {
	_, saved := readAsHost(t, "service_discovery:\n  nomads:\n    - {Name: 010, description: no, ADDRESS: a.test, RetryTimeout: '7', server-slots-base: 3, region: }\n")
	host, _ := readAsHost(t, saved)
	got, err := host.ServiceDiscovery.Nomads.Sources("host.yaml")
	if err != nil || got[0].Name != "010" || got[0].Description != "no" || *got[0].RetryTimeout != 7 || *got[0].ServerSlotsBase != 3 {
		t.Errorf("got %+v, %v from\n%s", got, err, saved)
	}
}

func TestAFaultInAHostsBlockIsNamedAndKept(t *testing.T) {
	host, saved := readAsHost(t, "service_discovery:\n  nomads:\n    - {address: a.test}\n    - {address: b.test, retry_timout: 3}\n")
	_, err := host.ServiceDiscovery.Nomads.Sources("host.yaml")
	if err == nil || !strings.Contains(err.Error(), "entry 2: retry_timout: unknown key; did you mean retry_timeout?") || !strings.Contains(saved, "retry_timout: 3") {
		t.Errorf("got %v, and saved\n%s", err, saved)
	}
}
