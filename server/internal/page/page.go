// Package page is the server's live page. Its files hold no data: the script
// calls the HTTP API as any client does, so they are served without the token.
package page

import (
	"embed"
	"net/http"
)

//go:embed index.html live.css live.js plot.js
var files embed.FS

var routes = map[string]struct{ file, mediaType string }{
	"/":         {"index.html", "text/html"},
	"/live.css": {"live.css", "text/css"},
	"/live.js":  {"live.js", "text/javascript"},
	"/plot.js":  {"plot.js", "text/javascript"},
}

// policy allows nothing from elsewhere, no markup built from strings, and no
// framing, which could trick a user into clicking a fault.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

// Serve answers a request for one of the page's files, and reports whether it was one.
func Serve(w http.ResponseWriter, request *http.Request) bool {
	route, found := routes[request.URL.Path]
	if !found || request.Method != http.MethodGet && request.Method != http.MethodHead {
		return false
	}
	content, _ := files.ReadFile(route.file)
	w.Header().Set("Content-Type", route.mediaType+"; charset=utf-8")
	w.Header().Set("Content-Security-Policy", policy)
	_, _ = w.Write(content)
	return true
}
