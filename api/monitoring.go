package api

import "net/http"

type probe struct {
	Status string `json:"status"`
}

func serveHealth(w http.ResponseWriter, _ *http.Request) error {
	return writeJSON(w, http.StatusOK, probe{"ok"})
}

func (s *server) serveReadiness(w http.ResponseWriter, r *http.Request) error {
	if err := s.Provider.Ready(); err != nil {
		return refuse(http.StatusServiceUnavailable, "%s", s.redactor().Replace(err.Error()))
	}
	return serveHealth(w, r)
}

func (s *server) serveMetrics(w http.ResponseWriter, r *http.Request) error {
	s.Metrics.ServeHTTP(w, r)
	return nil
}

func (s *server) serveExplanation(w http.ResponseWriter, r *http.Request) error {
	explanations, err := s.Explain(r.Context(), r.URL.Query().Get("url"))
	if err != nil {
		return err
	}
	redactor := s.redactor()
	for _, explanation := range explanations {
		for i, step := range explanation.Steps {
			explanation.Steps[i].Detail = redactor.Replace(step.Detail)
		}
	}
	return writeJSON(w, http.StatusOK, explanations)
}

func (s *server) serveSpecification(w http.ResponseWriter, _ *http.Request) error {
	document, err := s.specification()
	if err != nil {
		return err
	}
	write(w, http.StatusOK, jsonType, document)
	return nil
}
