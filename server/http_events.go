package server

import (
	"encoding/json"
	"errors"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/rocedisk/rocedisk/server/api"
)

type eventsHandler struct {
	server    *Server
	followers chan struct{}
}

func (h *eventsHandler) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	after, badAfter := parameter(request, "after", parseUint)
	follow, badFollow := parameter(request, "follow", strconv.ParseBool)
	filter := api.EventFilter{Region: strings.TrimSpace(request.URL.Query().Get("region")), After: after}
	switch err := errors.Join(badAfter, badFollow, h.checkRegion(filter.Region)); {
	case err != nil:
		writeError(w, err)
	case follow:
		h.follow(w, request, filter)
	default:
		writeJSON(w, http.StatusOK, h.server.Events(filter))
	}
}

// checkRegion refuses a misspelt name, which would look like a quiet region.
// A removed region passes while the ring remembers it.
func (h *eventsHandler) checkRegion(name string) error {
	if name == "" {
		return nil
	}
	_, err := h.server.Faults(name)
	if err != nil && len(h.server.Events(api.EventFilter{Region: name})) > 0 {
		return nil
	}
	return err
}

func (h *eventsHandler) follow(w http.ResponseWriter, request *http.Request, filter api.EventFilter) {
	select {
	case h.followers <- struct{}{}:
		defer func() { <-h.followers }()
	default:
		writeError(w, refuse(api.CodeLimit, "the server has its limit of %d event followers: stop one first", maxFollowers))
		return
	}
	w.Header().Set("Content-Type", "application/x-ndjson")
	stream, lines := http.NewResponseController(w), json.NewEncoder(w)
	for {
		events, changed := h.server.events.read(filter)
		_ = stream.SetWriteDeadline(time.Now().Add(httpTimeout))
		for _, event := range events {
			if lines.Encode(event) != nil {
				return
			}
			filter.After = event.Seq
		}
		if stream.Flush() != nil {
			return
		}
		select {
		case <-changed:
		case <-request.Context().Done():
			return
		}
	}
}
