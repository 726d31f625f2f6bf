/* Pieces of the SQL that reads and writes settings. All is schema-qualified, since a client chooses
 * search_path. Values travel as bytes in the server's encoding, so they stay right when client_encoding
 * changes. */
#pragma once

#define SQL_TO_BYTES(text) "pg_catalog.convert_to(" text ", pg_catalog.getdatabaseencoding())"
#define SQL_NAME "$1::pg_catalog.text"
#define SQL_VALUE "pg_catalog.convert_from($2::pg_catalog.bytea, pg_catalog.getdatabaseencoding())"
#define SQL_CURRENT "pg_catalog.current_setting(" SQL_NAME ", true)"

/* Resets the setting for the rest of the transaction, and yields what RESET would give. */
#define SQL_LOCAL_RESET "pg_catalog.set_config(" SQL_NAME ", NULL, true)"

/* Yields `value`, read before anything in the select list can change it. */
#define SQL_FROM_CURRENT " FROM (SELECT " SQL_CURRENT " AS value OFFSET 0) AS setting"
