// Eight pgx connections at ordinary work: cached statements, batches, COPY, settings and an error.
package main

import (
	"context"
	"fmt"
	"log"
	"strconv"
	"sync"

	"github.com/jackc/pgx/v5"
)

var ctx = context.Background()

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func work(tenant int) {
	conn := must(pgx.Connect(ctx, ""))
	defer conn.Close(ctx)
	must(conn.Exec(ctx, "SELECT set_config('app.tenant', $1, false)", strconv.Itoa(tenant)))
	for turn := 1; turn <= 10; turn++ {
		batch := &pgx.Batch{}
		batch.Queue("INSERT INTO items VALUES ($1)", tenant)
		batch.Queue("INSERT INTO items SELECT $1::int", tenant)
		must(0, conn.SendBatch(ctx, batch).Close())

		tx := must(conn.Begin(ctx))
		must(tx.CopyFrom(ctx, pgx.Identifier{"items"}, []string{"tenant"}, pgx.CopyFromRows([][]any{{tenant}})))
		must(0, tx.Commit(ctx))

		if _, err := conn.Exec(ctx, "SELECT 1 / $1::int", 0); err == nil {
			log.Fatal("dividing by zero gave no error")
		}
		var count int
		mine := "SELECT count(*) FROM items WHERE tenant = current_setting('app.tenant')::int"
		must(0, conn.QueryRow(ctx, mine).Scan(&count))
		if count != 3*turn {
			log.Fatalf("tenant %d has %d rows after turn %d", tenant, count, turn)
		}
	}
}

func main() {
	must(must(pgx.Connect(ctx, "")).Exec(ctx, "CREATE TABLE items (tenant int)"))
	var group sync.WaitGroup
	for tenant := range 8 {
		group.Add(1)
		go func() {
			defer group.Done()
			work(tenant)
		}()
	}
	group.Wait()
	fmt.Println("ok")
}
