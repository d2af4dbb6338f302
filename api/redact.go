package api

import (
	"slices"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/models"
)

// minTokenLength is the length of the shortest token that is redacted. Redacting a placeholder such as "x" would garble every
// message. Nomad's tokens have 36 characters or more.
const minTokenLength = 8

func withoutToken(source models.Nomad) models.Nomad {
	source.SecretID = ""
	if source.Consul != nil {
		source.Consul = new(*source.Consul)
		source.Consul.Token = ""
	}
	return source
}

func tokensOf(source models.Nomad) []string {
	if source.Consul == nil {
		return []string{source.SecretID}
	}
	return []string{source.SecretID, source.Consul.Token}
}

// redactor returns a replacer that masks the given tokens and the tokens of all stored sources. It is a second line of defence:
// a provider should never put a token into a message.
func (s *server) redactor(tokens ...string) *strings.Replacer {
	for _, source := range s.Provider.Sources() {
		tokens = append(tokens, tokensOf(source)...)
	}
	var pairs []string
	for _, token := range tokens {
		if len(token) >= minTokenLength {
			pairs = append(pairs, token, "[redacted]")
		}
	}
	return strings.NewReplacer(pairs...)
}

// redactStatus masks tokens in the parts of a status that can quote a reply from Nomad.
func (s *server) redactStatus(status models.NomadStatus) models.NomadStatus {
	redactor := s.redactor()
	status.LastError = redactor.Replace(status.LastError)
	status.Problems = slices.Clone(status.Problems)
	for i, problem := range status.Problems {
		status.Problems[i].Message = redactor.Replace(problem.Message)
	}
	return status
}
