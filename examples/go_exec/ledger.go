// Package ledger records payments.
package ledger

import (
	"context"

	"github.com/jackc/pgx/v5/pgxpool"
)

// Pay records a payment once, even if it has to try again without knowing what became of its first try.
func Pay(ctx context.Context, db *pgxpool.Pool, key string, cents int) (err error) {
	for range 2 {
		_, err = db.Exec(ctx, "INSERT INTO payments VALUES ($1, $2) ON CONFLICT DO NOTHING", key, cents)
		if err == nil {
			break
		}
	}
	return err
}

// Total is the sum of all payments.
func Total(ctx context.Context, db *pgxpool.Pool) (cents int, err error) {
	err = db.QueryRow(ctx, "SELECT coalesce(sum(cents), 0) FROM payments").Scan(&cents)
	return cents, err
}
