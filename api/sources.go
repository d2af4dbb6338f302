package api

import (
	"net/http"

	"github.com/sirupsen/logrus"

	"github.com/haproxynomad/haproxy-nomad/models"
)

// sources serves /service_discovery/nomad in one version.
type sources struct {
	*server
	version version
}

func (h sources) list(w http.ResponseWriter, _ *http.Request) error {
	all := []models.Nomad{}
	for _, source := range h.Provider.Sources() {
		all = append(all, withoutToken(source))
	}
	return writeData(w, h.version, all)
}

func (h sources) get(w http.ResponseWriter, r *http.Request) error {
	source, err := h.Provider.Source(r.PathValue("id"))
	if err != nil {
		return err
	}
	return writeData(w, h.version, withoutToken(source))
}

func (h sources) status(w http.ResponseWriter, r *http.Request) error {
	status, err := h.Provider.Status(r.Context(), r.PathValue("id"))
	if err != nil {
		return err
	}
	status = h.redactStatus(status)
	setKinds(status.Problems)
	return writeData(w, h.version, status)
}

func (h sources) create(w http.ResponseWriter, r *http.Request) error {
	source, err := h.readSource(w, r)
	if err != nil {
		return err
	}
	created, err := h.Provider.Create(source)
	if err != nil {
		return h.providerError(err, tokensOf(source)...)
	}
	h.logChange(r, created.ID, "source created over REST")
	return writeJSON(w, http.StatusCreated, withoutToken(created))
}

func (h sources) replace(w http.ResponseWriter, r *http.Request) error {
	id := r.PathValue("id")
	// An unknown id is 404 whatever the body holds.
	if _, err := h.Provider.Source(id); err != nil {
		return err
	}
	source, err := h.readSource(w, r)
	if err != nil {
		return err
	}
	source.ID = id
	replaced, err := h.Provider.Replace(id, source)
	if err != nil {
		return h.providerError(err, tokensOf(source)...)
	}
	h.logChange(r, id, "source replaced over REST")
	return writeJSON(w, http.StatusOK, withoutToken(replaced))
}

func (h sources) remove(w http.ResponseWriter, r *http.Request) error {
	id := r.PathValue("id")
	if err := h.Provider.Delete(id); err != nil {
		return err
	}
	h.logChange(r, id, "source deleted over REST")
	w.WriteHeader(http.StatusNoContent)
	return nil
}

func (h sources) logChange(r *http.Request, id, message string) {
	user, _, _ := r.BasicAuth()
	h.Logger.WithFields(logrus.Fields{"id": id, "user": user, "remote": r.RemoteAddr}).Info(message)
}
