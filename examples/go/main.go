// An HTTP server that asks weir about each request, by the calls in proto/openapi.yaml.
package main

import (
	"bytes"
	"encoding/json"
	"io"
	"log"
	"net/http"
	"os"
	"strings"
	"time"
)

type decision struct {
	DelayMs int64  `json:"delay_ms"`
	Ticket  string `json:"ticket"`
}

var client = http.Client{Timeout: time.Second}

func setting(name, otherwise string) string {
	if value := os.Getenv(name); value != "" {
		return value
	}
	return otherwise
}

func post(path string, call map[string]any) (*http.Response, []byte, error) {
	text, err := json.Marshal(call)
	if err != nil {
		return nil, nil, err
	}
	answer, err := client.Post("http://"+setting("WEIR", "127.0.0.1:8080")+path, "application/json", bytes.NewReader(text))
	if err != nil {
		return nil, nil, err
	}
	defer answer.Body.Close()
	body, err := io.ReadAll(answer.Body)
	return answer, body, err
}

func finish(ticket string) {
	facts := map[string]int{"status": 200, "tokens": 42}
	if _, _, err := post("/v1/finish", map[string]any{"ticket": ticket, "attributes": facts}); err != nil {
		log.Print(err)
	}
}

func handle(response http.ResponseWriter, request *http.Request) {
	attributes := map[string]string{
		"method":         request.Method,
		"path":           request.URL.EscapedPath(),
		"remote_address": request.RemoteAddr,
		"api_key":        request.Header.Get("X-Api-Key"),
	}
	answer, body, err := post("/v1/check", map[string]any{"domain": "api", "attributes": attributes})
	var decided decision
	if err != nil || json.Unmarshal(body, &decided) != nil {
		http.Error(response, "limits cannot be checked", http.StatusServiceUnavailable)
		return
	}
	if decided.Ticket != "" {
		defer finish(decided.Ticket)
	}

	for name, values := range answer.Header {
		if strings.Contains(name, "Ratelimit") || name == "Retry-After" || name == "Content-Type" {
			response.Header()[name] = values
		}
	}
	if answer.StatusCode == http.StatusOK {
		time.Sleep(time.Duration(decided.DelayMs) * time.Millisecond)
		body = []byte(`"hello"`)
	}
	response.WriteHeader(answer.StatusCode)
	if _, err := response.Write(body); err != nil {
		log.Print(err)
	}
}

func main() {
	log.Fatal(http.ListenAndServe("127.0.0.1:"+setting("PORT", "8000"), http.HandlerFunc(handle)))
}
