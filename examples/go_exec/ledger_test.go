// go mod tidy && pgherd exec --sql migrations -- go test
package ledger

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
)

// The fields of pgherd's replies that these tests use.
type reply struct {
	Name, URL, Detail string
	ID, Hits          int
}

func pgherd(t *testing.T, method, path, body string) (got reply) {
	t.Helper()
	request, err := http.NewRequest(method, os.Getenv("PGHERD_API_URL")+"/v1/test"+path, strings.NewReader(body))
	check(t, err)
	request.Header.Set("Authorization", "Bearer "+os.Getenv("PGHERD_API_TOKEN"))
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	check(t, err)
	defer response.Body.Close()
	check(t, json.NewDecoder(response.Body).Decode(&got))
	if response.StatusCode >= 300 {
		t.Fatal(got.Detail)
	}
	return got
}

// Each test has a database of its own, so they can run in parallel.
func freshDatabase(t *testing.T) (*pgxpool.Pool, string) {
	t.Parallel()
	database := pgherd(t, "POST", "/databases", "")
	t.Cleanup(func() { pgherd(t, "DELETE", "/databases/"+database.Name, "") })
	db, err := pgxpool.New(context.Background(), database.URL)
	check(t, err)
	t.Cleanup(db.Close)
	return db, database.Name
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func checkTotal(t *testing.T, db *pgxpool.Pool, want int) {
	t.Helper()
	if got, err := Total(context.Background(), db); got != want {
		t.Fatalf("the total is %d, not %d (%v)", got, want, err)
	}
}

func TestPaymentsAddUp(t *testing.T) {
	db, _ := freshDatabase(t)
	check(t, Pay(context.Background(), db, "a", 100))
	check(t, Pay(context.Background(), db, "b", 20))
	checkTotal(t, db, 120)
}

func TestALostReplyDoesNotPayTwice(t *testing.T) {
	db, name := freshDatabase(t)
	body := fmt.Sprintf(`{"kind": "lose_commit_reply", "matching": "INSERT", "database": %q}`, name)
	fault := pgherd(t, "POST", "/faults", body)
	check(t, Pay(context.Background(), db, "a", 100))
	checkTotal(t, db, 100)
	if hits := pgherd(t, "DELETE", fmt.Sprint("/faults/", fault.ID), "").Hits; hits != 1 {
		t.Fatalf("the fault hit %d statements", hits)
	}
}
