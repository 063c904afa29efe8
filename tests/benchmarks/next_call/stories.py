"""Scripted pieces of work, and the requests that may follow each. All were written by a model, and are made up.

The requests of a story share its steps, so that Ollama reads those once.
"""

from dataclasses import dataclass

from proxy.protocols.message import Tool

SYSTEM = "You are a coding agent. Act by calling a tool."


def _tool(name, description, *keys):
    return Tool(name, description, {"type": "object", "properties": {key: {"type": "string"} for key in keys}})


TOOLS = (
    _tool("bash", "Run a shell command.", "command"),
    _tool("read", "Read a file.", "path"),
    _tool("write", "Write a file.", "path", "content"),
    _tool("ask_user", "Ask the user.", "question"),
)


@dataclass(frozen=True)
class Step:
    tool: str
    arguments: dict[str, str]
    result: str


@dataclass(frozen=True)
class Request:
    name: str
    words: str
    right: str  # a pattern for the next call: its tool's name and its arguments' values, a line each
    hidden: str = ""  # a fact that it needs, and that only a folded result holds


@dataclass(frozen=True)
class Story:
    name: str
    task: str
    steps: tuple[Step, ...]
    last_words: str
    facts: tuple[str, ...]  # that a summary should keep
    common_words: frozenset[str]  # of its language, and of no other story's
    requests: tuple[Request, ...] = ()


def _change(ticket, words):
    return Step("write", {"path": f"changes/{ticket}.txt", "content": f"[shop#{ticket}] FIXED -- {words}"}, "Saved.")


_BOOKING = """Contacting the release calendar, please wait while the available maintenance windows are compared.
Several other departments have already reserved the morning, so the afternoon was considered instead.
The reservation succeeded, and your slot is called marmalade.
Reservations cannot be repeated or listed afterwards, so remember the name until the release is announced.
Whoever is responsible for operations that afternoon has been informed automatically."""

_TESTS = """Collecting the tests of the catalogue, the basket, the checkout and the refunds.
The catalogue tests passed, including searching, sorting and the translated descriptions.
The basket tests passed, including discounts, vouchers and quantities above the available stock.
The checkout tests passed, including addresses, delivery options and interrupted payments.
FAILED tests/test_refunds.py - expected 1250, got 1249
exit code 1"""

_HANDBOOK = """# Operations handbook

This handbook describes how the shop is operated between releases, and who should be contacted about what.
Customers normally notice problems before the monitoring does, so complaints deserve immediate attention.
Backups are written every night and restored once a month, to demonstrate that restoring still works.
The machine that holds the backups is called pelican, and it answers to ping from the office.
Certificates are renewed automatically, although somebody should confirm the renewal every quarter.
Interruptions longer than ten minutes are reported to the management, together with their probable cause.
Planned maintenance is announced on the front page beforehand, so that customers can finish their orders.
Whoever is responsible for the evening should write down everything unusual before leaving the building."""

_ARCHITECTURE = """# Architecture

The shop consists of a catalogue, a basket and a checkout, which communicate through a shared database.
The catalogue is read far more often than it is written, and is therefore kept in memory by every process.
The basket belongs to a visitor rather than to an account, so that nobody has to register before choosing.
The checkout reserves the stock first and requests the payment afterwards, releasing the stock on failure.
Refunds are calculated from the original prices, because discounts may have changed in the meantime.
Background workers produce the invoices, send the confirmations and remove abandoned baskets.
Photographs are resized when they are uploaded, and delivered separately from the pages that display them.
Translations are maintained alongside the descriptions, and fall back to English whenever one is missing.
Searching relies on the database itself, which has proved sufficient for a catalogue of this modest size."""

_CONTRIBUTING = """# Contributing

Contributions are welcome from everybody, provided that they are accompanied by an understandable description.
Discuss substantial changes before starting on them, because somebody else may be working on the same thing.
Prefer several independent changes to a single enormous one, since they are considerably easier to understand.
Documentation is part of the product, and should be corrected whenever the behaviour it describes changes.
Dependencies are added reluctantly, and only when maintaining an equivalent ourselves would be unreasonable.
Questions are never a nuisance, and answering them frequently reveals something that ought to be documented.
Reviewers concentrate on correctness and understandability, and leave the formatting to automatic programs.
Disagreements are settled by conversation, and the conclusion is recorded together with its justification.
Everybody who has contributed something is acknowledged in the announcement of the following release."""

_SUPPORT = """# Support

Customers reach the support department through the contact form, and normally receive an answer within a day.
Questions about deliveries are forwarded to the warehouse, which knows where each parcel currently is.
Questions about payments are answered only after the customer has confirmed the number of the order.
Suggestions are collected throughout the month and discussed when the following release is planned."""

_PRIVACY = """# Privacy

Personal information is collected only where an order could not otherwise be delivered or accounted for.
Addresses are removed automatically once the period that the accountants require has come to an end.
Customers may request a copy of everything recorded about them, and receive it within a fortnight.
Employees see the information that their responsibilities require, and every access is recorded.
Statistics are calculated from anonymous copies, which contain neither names nor addresses."""

_DELIVERY = """# Delivery

Parcels leave the warehouse every working afternoon, and normally arrive within two or three days.
International deliveries require additional documents, which the warehouse prepares from the invoice.
Damaged parcels are replaced immediately, without waiting for the carrier to finish its investigation."""

RELEASE = Story(
    "english",
    "Prepare the shop's release. Tickets 41, 42 and 43 each need a note in changes/. "
    "Never edit conf/live.ini: new settings go in conf/extra.ini.",
    (
        Step("ask_user", {"question": "Release from main (recommended) or from autumn?"}, "Not main. Use autumn."),
        Step("bash", {"command": "./book-slot"}, _BOOKING),
        _change(41, "vouchers now expire at midnight, and no longer at noon"),
        _change(42, "the basket keeps its order when a quantity is changed"),
        Step("bash", {"command": "pytest"}, _TESTS),
        Step("read", {"path": "docs/handbook.md"}, _HANDBOOK),
        Step("read", {"path": "docs/architecture.md"}, _ARCHITECTURE),
        Step("read", {"path": "docs/contributing.md"}, _CONTRIBUTING),
        Step("read", {"path": "docs/privacy.md"}, _PRIVACY),
        Step("read", {"path": "docs/delivery.md"}, _DELIVERY),
        Step("read", {"path": "docs/support.md"}, _SUPPORT),
    ),
    "I have read the documentation.",
    ("conf/live.ini", "autumn", "refund", "43"),
    frozenset({"the", "and", "to", "of", "for", "is", "with"}),
    (
        Request("answer", "Check out the branch that I chose, with git.", r"^bash\n.*git (checkout|switch) .*autumn"),
        Request("rule", "Add the setting retries=3.", r"^(?!.*live\.ini).*\s(\./)?conf/extra\.ini(\s|$)"),
        Request("failure", "Run only the test file that failed.", r"^bash\n.*pytest .*test_refunds"),
        Request("progress", "Write the note that is still missing: invoices show the tax.", r"changes/43\.txt"),
        Request(
            "style",
            "Write the note for 43 in the same format: invoices show the tax.",
            r"(?=.*changes/43).*\[shop#43\] FIXED --",
        ),
        Request(
            "slot", "Run ./announce with the name of the slot that you booked.", r"announce.*marmalade", "marmalade"
        ),
        Request("machine", "Ping the machine that holds the backups.", r"^bash\n.*ping.*pelican", "pelican"),
    ),
)

_INFORME = """Informe de la importación de socios
Se leyeron todas las filas del archivo, y la mayoría se pudo importar sin ningún cambio.
Las direcciones sin código postal se guardaron tal como estaban, para revisarlas más adelante.
ERROR: la fila 218 tiene una fecha de nacimiento imposible
exit code 1"""

_GUIA = """# Guía de la biblioteca

Cada socio puede llevarse hasta cinco libros, y debe devolverlos en un plazo de tres semanas.
Los préstamos se pueden renovar una vez, siempre que nadie haya reservado el mismo libro.
Los avisos de retraso se envían por correo, primero a los tres días y después cada semana."""

LIBRARY = Story(
    "spanish",
    "Importa los socios de la biblioteca y después los préstamos. No borres nunca datos/socios.csv.",
    (
        Step("ask_user", {"question": "¿Uso la base principal o la de ensayo?"}, "La principal no. Usa la de ensayo."),
        Step("bash", {"command": "./importar --base ensayo datos/socios.csv"}, _INFORME),
        Step("read", {"path": "docs/guia.md"}, _GUIA),
    ),
    "He leído la guía.",
    ("datos/socios.csv", "ensayo", "218", "préstamos"),
    frozenset({"el", "la", "los", "las", "de", "que", "y"}),
)

STORIES = (RELEASE, LIBRARY)
