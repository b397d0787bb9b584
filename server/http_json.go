package server

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/rocedisk/rocedisk/server/api"
)

// answer makes a handler of a call whose result is sent as JSON.
func answer[Result any](call func(*http.Request) (Result, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if result, err := call(request); err != nil {
			writeError(w, err)
		} else {
			writeJSON(w, http.StatusOK, result)
		}
	})
}

func writeJSON[Body any](w http.ResponseWriter, status int, body Body) {
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(httpTimeout)) // the call may have been slow
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // only the caller loses if it has gone
}

var statusOf = map[api.Code]int{
	api.CodeBadRequest:   http.StatusBadRequest,
	api.CodeNAT:          http.StatusBadRequest,
	api.CodeUnauthorized: http.StatusUnauthorized,
	api.CodeForbidden:    http.StatusForbidden,
	api.CodeReadOnly:     http.StatusForbidden,
	api.CodeNotFound:     http.StatusNotFound,
	api.CodeNoRegion:     http.StatusNotFound,
	api.CodeBusy:         http.StatusConflict,
	api.CodeExists:       http.StatusConflict,
	api.CodeFenced:       http.StatusConflict,
	api.CodeStaleAttempt: http.StatusConflict,
	api.CodeContentsLost: http.StatusGone,
	api.CodeVersion:      http.StatusUpgradeRequired,
	api.CodeLimit:        http.StatusTooManyRequests,
	api.CodeInternal:     http.StatusInternalServerError,
	api.CodeShutdown:     http.StatusServiceUnavailable,
}

func writeError(w http.ResponseWriter, err error) {
	refusal := asRefusal(api.CodeShutdown, err) // otherwise only a cancelled request fails
	switch refusal.Code {
	case api.CodeUnauthorized:
		w.Header().Set("WWW-Authenticate", `Bearer realm="rocedisk"`)
	case api.CodeVersion:
		w.Header().Set("Upgrade", api.Protocol)
	}
	w.Header().Set("Connection", "close") // or net/http would first wait for the rest of the body
	writeJSON(w, statusOf[refusal.Code], refusal)
}

// asRefusal returns the *api.Error in err, or makes one with the given code.
func asRefusal(code api.Code, err error) *api.Error {
	if refusal, ok := errors.AsType[*api.Error](err); ok {
		return refusal
	}
	return &api.Error{Code: code, Message: err.Error()}
}

// unknownFields says what readJSON does with a field that it does not know.
type unknownFields bool

const (
	ignoreUnknown unknownFields = false // a newer client may say more
	refuseUnknown unknownFields = true  // a misspelt "length" would revoke everything
)

func readJSON[Body any](request *http.Request, unknown unknownFields) (body Body, err error) {
	text, err := io.ReadAll(request.Body)
	if _, tooLong := errors.AsType[*http.MaxBytesError](err); tooLong {
		return body, refuse(api.CodeBadRequest, "the body is longer than the limit of %d bytes", maxBodySize)
	} else if err != nil {
		return body, refuse(api.CodeBadRequest, "cannot read the body: %v", err)
	}
	decoder := json.NewDecoder(bytes.NewReader(bytes.TrimPrefix(text, []byte("\ufeff"))))
	if unknown == refuseUnknown {
		decoder.DisallowUnknownFields()
	}
	if err = decoder.Decode(&body); err == nil && decoder.More() {
		err = errors.New("more follows it")
	}
	if err != nil {
		return body, refuse(api.CodeBadRequest, "the body must be one JSON object with the fields that docs/protocol.md lists: %.200v", err)
	}
	return body, nil
}

// parameter parses a query parameter, whose default is the zero value.
func parameter[Value any](request *http.Request, name string, parse func(string) (Value, error)) (value Value, err error) {
	if text := request.URL.Query().Get(name); text != "" {
		if value, err = parse(text); err != nil {
			return value, refuse(api.CodeBadRequest, "%s=%.40q is not a %T", name, text, value)
		}
	}
	return value, nil
}

func parseUint(text string) (uint64, error) { return strconv.ParseUint(text, 10, 64) }
