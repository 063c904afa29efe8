"""What clients send of their history, other than all of it. Each habit takes the history and the request's number."""

from tests.rig import prose


def with_text(protocol, message, before="", after=""):
    part = next(part for part in message.parts if part.kind in ("text", "result"))
    return protocol.rewrite(message, {part.slot: before + part.text + after})


def clock(number):
    return f"The time is {9 + number // 60}:{number % 60:02}."


def last_turns(history, count):
    """Return the messages from the last so many of the user's on."""
    starts = [at for at, message in enumerate(history) if message.role == "user"]
    return history[starts[-count:][0] :]


def last_steps(history, count):
    starts = [at for at in range(1, len(history)) if history[at].role == "assistant" != history[at - 1].role]
    return history[starts[-count:][0] :] if starts else []


def appending(protocol, history, number):
    return history


def sliding(protocol, history, number, turns=12):
    return last_turns(history, turns)


def sliding_after_the_task(protocol, history, number, steps=12):
    return [history[0], *last_steps(history, steps)]


def time_in_the_first_message(protocol, history, number):
    return [with_text(protocol, history[0], after=f" {clock(number)}"), *history[1:]]


def counter_in_the_first_message(protocol, history, number):
    return [with_text(protocol, history[0], before=f"Request {number * 7919:x} of this run. "), *history[1:]]


def retrieved_text(protocol, history, number):
    return [*history[:-1], with_text(protocol, history[-1], before=f"<documents>\n{prose(1200)}\n</documents>\n")]


def status_message(protocol, history, number):
    return [*history, protocol.user(f"Status: step {number}. {prose(200)}")]


def old_results_elided(protocol, history, number):
    def elided(message):
        return protocol.rewrite(message, {part.slot: "[omitted]" for part in message.of("result")})

    return [elided(one) if one.role == "tool" else one for one in history[:-6]] + history[-6:]


def all_at_once(protocol, history, number):
    sent = time_in_the_first_message(protocol, sliding_after_the_task(protocol, history, number), number)
    return status_message(protocol, retrieved_text(protocol, sent, number), number)


class Client:
    """Makes an agent send `habit` of its history, and keeps what each request held."""

    def __init__(self, agent, habit):
        self.sent = []
        body = agent.body

        def habitual_body():
            whole = agent.history
            agent.history = habit(agent.protocol, whole, len(self.sent))
            self.sent.append(agent.history)
            try:
                return body()
            finally:
                agent.history = whole

        agent.body = habitual_body


def texts(messages):
    return [[part.text for part in message.parts] for message in messages]
