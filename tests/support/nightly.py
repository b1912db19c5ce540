"""A job with a refresh, a queue, a submit and a `then`, whose sources keep moving. Faults are let loose on it."""

from collections import Counter
from random import Random
from threading import Lock

from syncline.definitions.project import load_project
from syncline.state.database.tables import FOLLOW_UPS, OUTBOX
from syncline.state.ledger import Ledger
from syncline.state.locks import job_lock
from syncline.tasks.repair.resolve_key import resolve_doubt

from .http_server import Said
from .workspace import Database, counts

JOB = """
steps:
  - name: items
    source: {connection: inbox, files: items.csv}
    key: [sku]
    fields: {sku: sku, qty: {type: integer}}
    delete: {max_percent: 100}
    %(items)s
  - name: sales
    source: {connection: inbox, files: "sales_*.csv", multiple: each, archive: done, if_missing: ignore}
    key: [number]
    fields: {number: {type: integer}, qty: {type: integer}}
    %(sales)s
  - name: orders
    source: {connection: erp, table: web_order, where: receipt is null}
    mode: once
    key: [number]
    fields: {number: number}
    write_back: {table: web_order, match: {number: number}, fields: {receipt: id}}
    %(orders)s
then:
  - {connection: erp, sql: "UPDATE followed SET orders = (SELECT count(receipt) FROM web_order)"}
"""
TAGS = "children: [{table: tag, rows: {from: tags, split: '|'}, fields: {name: tags}}]"
WAYS = ["compare: target", "compare: snapshot", "chunking: {size: 15, commit: chunk}"]
MOST_ITEMS = 80


class Tables:
    """Nothing in the table `posted` stops an order from being added twice."""

    is_atomic = True

    def __init__(self, database):
        self.database = database
        database.run(
            "CREATE TABLE item (sku VARCHAR(9) PRIMARY KEY, qty INTEGER)",
            "CREATE TABLE tag (sku VARCHAR(9), name VARCHAR(9), FOREIGN KEY (sku) REFERENCES item (sku))",
            "CREATE TABLE sale (number INTEGER PRIMARY KEY, qty INTEGER)",
            "CREATE TABLE posted (id ID, number INTEGER)",
            "INSERT INTO item VALUES ('stranger', 7)",
        )

    def steps(self, random):
        way = random.choice(WAYS)
        self.is_atomic = "chunk" not in way
        return {
            "items": f"target: {{connection: shop, table: item}}\n    {TAGS}\n    {way}",
            "sales": f"target: {{connection: shop, table: sale}}\n    {random.choice(WAYS)}",
            "orders": "target: {connection: shop, table: posted}"
            + random.choice(["", "\n    chunking: {size: 2, commit: chunk}"]),
        }

    def items(self):
        tags = self.database.rows("tag")
        return {sku: (qty, [name for one, name in tags if one == sku]) for sku, qty in self.database.rows("item")}

    def sales(self):
        return self.database.rows("sale")

    def orders(self):
        return self.database.rows("posted", "number, id")


class Service:
    """It takes each sale and order that it is sent, unless it knows the request's idempotency key."""

    is_atomic = False

    def __init__(self):
        self._items, self._posted = {"stranger": (7, [])}, {"/sales": [], "/orders": []}
        self._replies, self._lock = {}, Lock()

    def steps(self, random):
        target, tags = "target: {connection: shop, path: %s}\n    ", TAGS.replace("table: tag", "field: tags")
        return {
            "items": target % "/items, records: ., remove: {path: /gone}"
            + f"{tags}\n    chunking: {{size: 5, threads: 2}}",
            "sales": target % "/sales, idempotency_header: Idempotency-Key" + "mode: once\n    chunking: {threads: 2}",
            "orders": target % "/orders" + "chunking: {threads: 2}",
        }

    def __call__(self, asked):
        with self._lock:
            if asked.path == "/items":
                self._items |= {one["sku"]: (one["qty"], [tag["name"] for tag in one["tags"]]) for one in asked.json}
            elif asked.path == "/gone":
                for one in asked.json:
                    self._items.pop(one["sku"], None)
            elif (key := asked.headers["Idempotency-Key"] or object()) in self._replies:
                return self._replies[key]
            else:
                self._posted[asked.path].append(asked.json)
                return self._replies.setdefault(key, Said(201, {"id": len(self._posted[asked.path])}))
        return Said(204)

    def items(self):
        return dict(self._items)

    def sales(self):
        return sorted((sale["number"], sale["qty"]) for sale in self._posted["/sales"])

    def orders(self):
        return sorted((order["number"], id) for id, order in enumerate(self._posted["/orders"], 1))


class Nightly:
    """The project needs a connection `shop`, which is the `target`: `Tables` or a `Service`."""

    def __init__(self, workspace, target, seed):
        self.workspace, self.target, self.random = workspace, target, Random(seed)
        self.items, self.earlier_items, self.sales, self.orders, self.resolved = {}, {}, {}, 0, set()
        self.files = 0
        (path := workspace.folder / "erp.db").touch()
        workspace.connect("erp", {"type": "sql", "url": "sqlite:///erp.db"})
        self.erp = Database("sqlite", f"sqlite:///{path}")
        self.erp.run(
            "CREATE TABLE web_order (number INTEGER PRIMARY KEY, receipt INTEGER)",
            "CREATE TABLE followed AS SELECT 0 AS orders",
        )

    @property
    def ledger(self):
        return Ledger(load_project(self.workspace.folder))

    def next_day(self):
        random = self.random
        self.workspace.job(JOB % self.target.steps(random))
        items = {
            f"k{n}": self.items.get(f"k{n}")
            if random.random() < 0.6
            else (random.randrange(9), sorted(random.sample("abc", 2)))
            for n in range(MOST_ITEMS)
        }
        self._feed({sku: item for sku, item in items.items() if item and random.random() < 0.9})
        for _ in range(2):
            sales = {len(self.sales) + n: random.randrange(9) for n in range(3)}
            if self.sales and isinstance(self.target, Tables):
                sales[len(self.sales) - 1] = random.randrange(9)  # which shows whether files are taken in order
            self.sales, self.files = self.sales | sales, self.files + 1
            self.workspace.feed(
                "number,qty", *(f"{n},{qty}" for n, qty in sales.items()), name=f"sales_{self.files}.csv"
            )
        self.erp.run(f"INSERT INTO web_order (number) VALUES {', '.join(f'({self.orders + n})' for n in range(5))}")
        self.orders += 5

    def take_back_the_items(self):
        self._feed(self.earlier_items)

    def check_after_fault(self, items_before):
        """What holds at any moment."""
        if self.target.is_atomic:
            assert self.target.items() in (items_before, self._wanted_items)
        for rows in (self.target.sales(), self.target.orders()):
            assert max(Counter(number for number, _ in rows).values(), default=1) == 1, "sent twice"
        lock = job_lock(load_project(self.workspace.folder), "job")
        assert lock.try_acquire()
        lock.release()
        assert not self.ledger.running()

    def waiting_orders(self, result):
        """They count as rejected, so a step that has no other orders fails. No run may fail for another reason."""
        waiting = [int(key) for key, why in self.workspace.rejects(result, "key", "reason") if "resolve" in why]
        assert not result.error or 0 < len(waiting) == result.steps[2].counts.read, result.error
        return waiting

    def finish(self, after_restart=False):
        """One run makes all good, but for orders that it names: a person looks those up. Returns how many."""
        result = self.workspace.run()
        waiting = self.waiting_orders(result)
        for number in waiting:
            is_there = number in dict(self.target.orders())
            resolve_doubt(self.workspace.request(), str(number), sent=is_there)
            self.resolved |= {number} if is_there else set()
        result = self.workspace.run() if waiting else result
        assert result.status == "success", result
        # Of the databases, only PostgreSQL can tell that a transaction was never committed, and only until it restarts.
        can_tell = not isinstance(self.target, Service) and self.target.database.kind == "postgres"
        assert not waiting or not can_tell or after_restart
        self.check()
        return len(waiting)

    def check(self):
        assert self.target.items() == self._wanted_items
        assert self.target.sales() == sorted(self.sales.items())
        assert [number for number, _ in self.target.orders()] == list(range(self.orders))
        assert self.erp.rows("web_order") == [(n, None if n in self.resolved else id) for n, id in self.target.orders()]
        assert self.erp.rows("followed") == [(self.orders - len(self.resolved),)]
        files = sorted(
            path.relative_to(self.workspace.folder).as_posix() for path in self.workspace.folder.glob("inbox/**/*.*")
        )
        assert files == sorted(["inbox/items.csv", *(f"inbox/done/sales_{n + 1}.csv" for n in range(self.files))])

    def check_at_rest(self):
        result = self.workspace.run()
        assert all(set(counts(result, step)) <= {"unchanged"} for step in range(3))
        assert self.ledger.query(OUTBOX.select()) == self.ledger.query(FOLLOW_UPS.select()) == []

    @property
    def _wanted_items(self):
        return self.items | {"stranger": (7, [])}

    def _feed(self, items):
        self.earlier_items, self.items = self.items, items
        lines = (f"{sku},{qty},{'|'.join(tags)}" for sku, (qty, tags) in items.items())
        self.workspace.feed("sku,qty,tags", *lines, name="items.csv")
