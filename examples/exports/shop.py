"""The stand-in web shop. Run as a module in the sample project's folder, it serves until it is interrupted."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from secrets import compare_digest
from threading import Event, Thread
from typing import Any
from urllib.parse import unquote

from dotenv import dotenv_values

from ..making import database

_TABLES = """
PRAGMA foreign_keys = ON;
CREATE TABLE IF NOT EXISTS price_level (code TEXT PRIMARY KEY, name TEXT);
CREATE TABLE IF NOT EXISTS product (sku TEXT PRIMARY KEY, title TEXT, active BOOLEAN);
CREATE TABLE IF NOT EXISTS price (
    sku TEXT REFERENCES product, level TEXT REFERENCES price_level,
    amount NUMERIC CONSTRAINT "a price must be above zero" CHECK (amount > 0), PRIMARY KEY (sku, level));
CREATE TABLE IF NOT EXISTS stock (sku TEXT PRIMARY KEY REFERENCES product, quantity INTEGER);
CREATE TABLE IF NOT EXISTS sale (id INTEGER PRIMARY KEY, request TEXT UNIQUE, reference INTEGER, city TEXT);
CREATE TABLE IF NOT EXISTS sale_line (sale_id INTEGER REFERENCES sale, sku TEXT REFERENCES stock, quantity INTEGER);
"""
_LEVEL = "INSERT INTO price_level VALUES (:code, :name) ON CONFLICT DO UPDATE SET name = :name"
_PRODUCT = (
    "INSERT INTO product VALUES (:sku, :title, :active) ON CONFLICT DO UPDATE SET title = :title, active = :active"
)


class _Shop(HTTPServer):
    """The shop's server, on the port and with the token that the project's .env has."""

    def __init__(self, folder: Path) -> None:
        settings = dotenv_values(folder / ".env")
        super().__init__(("127.0.0.1", int(settings["SHOP_PORT"] or 0)), _Handler)
        self.file = folder / "shop.db"
        self.authorization = f"Bearer {settings['SHOP_TOKEN']}"


class _Handler(BaseHTTPRequestHandler):
    """Answers one request from the shop's database."""

    def answer(self) -> None:
        shop = self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        assert isinstance(shop, _Shop)
        if not compare_digest(self.headers.get("Authorization", "").encode(), shop.authorization.encode()):
            self._reply(401, {"error": "wrong token"})
            return
        try:
            with database(shop.file) as tables:
                tables.executescript(_TABLES)
                reply = self._act(tables, json.loads(body or "{}", parse_float=str))
        except (sqlite3.Error, KeyError, TypeError, ValueError) as error:
            reply = 422, {"error": str(error)}
        if reply:
            self._reply(*reply)

    do_POST = do_PUT = do_DELETE = answer

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def _act(self, tables: sqlite3.Connection, body: Any) -> tuple[int, Any] | None:
        """Does what the request asks. Returns the status and the content of the reply, or None to send none."""
        match [self.command, *map(unquote, self.path.split("/")[1:])]:
            case ["POST", "price_levels"]:
                tables.executemany(_LEVEL, body["records"])
            case ["POST", "products"]:
                tables.executemany(_PRODUCT, [{"active": True} | record for record in body["records"]])
            case ["POST", "prices"]:
                return 200, {"results": [record | _put_price(tables, record) for record in body["records"]]}
            case ["DELETE", "prices", sku, level]:
                tables.execute("DELETE FROM price WHERE sku = ? AND level = ?", (sku, level))
            case ["PUT", "stock", sku]:
                tables.execute(
                    "INSERT INTO stock VALUES (?, ?) ON CONFLICT DO UPDATE SET quantity = excluded.quantity",
                    (sku, body["quantity"]),
                )
            case ["POST", "orders"]:
                return _take_order(tables, body, self.headers["Idempotency-Key"])
            case _:
                return 404, {"error": "no such path"}
        return 200, {}

    def _reply(self, status: int, content: Any) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(content).encode())


def _put_price(tables: sqlite3.Connection, record: Any) -> dict[str, Any]:
    try:
        tables.execute("INSERT OR REPLACE INTO price VALUES (:sku, :level, :amount)", record)
    except sqlite3.IntegrityError as error:
        return {"ok": False, "error": str(error).removeprefix("CHECK constraint failed: ")}
    return {"ok": True}


def _take_order(tables: sqlite3.Connection, order: Any, request: str | None) -> tuple[int, Any] | None:
    """Stores an order once for each idempotency key. Every third gets no reply, as if the line had dropped."""
    known = tables.execute("SELECT id FROM sale WHERE request = ?", (request,)).fetchone()
    if known:
        return 200, {"orderNumber": f"W-{known[0]:04}"}
    values = (request, order["reference"], order["shipTo"]["city"])
    (number,) = tables.execute("INSERT INTO sale VALUES (NULL, ?, ?, ?) RETURNING id", values).fetchone()
    lines = [(number, line["sku"], line["quantity"]) for line in order["lines"]]
    tables.executemany("INSERT INTO sale_line VALUES (?, ?, ?)", lines)
    if number % 3 == 0:
        return None
    return 201, {"orderNumber": f"W-{number:04}"}


@contextmanager
def serving(folder: Path) -> Iterator[None]:
    """Runs the shop in a thread for the length of a block."""
    with _Shop(folder) as shop:
        Thread(target=shop.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield
        finally:
            shop.shutdown()


if __name__ == "__main__":
    if not Path("erp.db").exists() or "SHOP_PORT" not in dotenv_values(".env"):
        raise SystemExit("Run this in the folder that `syncline demo --example exports` made.")
    with serving(Path()), suppress(KeyboardInterrupt):
        print("The stand-in shop is open. Ctrl-C closes it.", flush=True)
        Event().wait()
