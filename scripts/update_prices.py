"""Writes config/prices.tsv from the installed genai-prices package.

Raise its version in scripts/requirements.txt, and then:

    pip install -r scripts/requirements.txt && python scripts/update_prices.py

The list's regular expressions become wildcards, so that the proxy compiles nothing to find a price.
"""

import itertools
import json
import re
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, date, datetime, time
from importlib.metadata import distribution
from pathlib import Path

from genai_prices import types
from genai_prices.data import providers

OUTPUT = Path(__file__).resolve().parent.parent / "config" / "prices.tsv"

# These also price their models at other hosts, and are tried in this order: makers, then resellers.
GENERAL_HOSTS = {
    "anthropic": "api.anthropic.com",
    "openai": "api.openai.com",
    "deepseek": "api.deepseek.com",
    "google": "*.googleapis.com",
    "x-ai": "api.x.ai",
    "moonshotai": "api.moonshot.*",
    "zai": "api.z.ai",
    "zhipuai": "open.bigmodel.cn",
    "minimax": "api.minimax.io api.minimaxi.com",
    "mistral": "api.mistral.ai",
    "meta": "api.meta.ai",
    "openrouter": "openrouter.ai api.openrouter.ai",
    "aws": "bedrock-runtime.*.amazonaws.com",
}
OTHER_HOSTS = {
    "azure": "*.openai.azure.com *.cognitiveservices.azure.com *.services.ai.azure.com",
    "baseten": "inference.baseten.co",
    "cerebras": "api.cerebras.ai",
    "fireworks": "api.fireworks.ai",
    "github-copilot": "api.githubcopilot.com",
    "groq": "api.groq.com",
    "novita": "api.novita.ai",
    "together": "api.together.xyz",
}
TIERS = {
    "fast": [{"speed": "fast"}, {"service_tier": "fast"}],
    "ultrafast": [{"service_tier": "ultrafast"}],
    "priority": [{"service_tier": "priority"}],
    "flex": [{"service_tier": "flex"}],
    "batch": [{"processing": "batch"}],
}
PRICE_KEYS = ["input_mtok", "cache_read_mtok", "cache_write_mtok", "cache_write_1h_mtok", "output_mtok"]
# This only keeps speech models apart, and no coding agent calls those.
NOT_SPEECH = types.ClauseRegex(r"^(?!.*-[tT][tT][sS](?:$|-))")
EPOCH = date(1970, 1, 1)

Period = dict[str, object]


def regex_wildcards(regex: str) -> Iterator[str]:
    """Handles anchors, digits, optional groups and lists of characters, and refuses anything else."""
    if choice := re.search(r"\(([^()|?]*)\)\?|(?<!\\)\[([-@.:]+)\]", regex):
        for middle in ["", choice[1]] if choice[1] else map(re.escape, choice[2]):
            yield from regex_wildcards(regex[: choice.start()] + middle + regex[choice.end() :])
        return
    body = regex.removeprefix("^").removesuffix("$")
    body = re.sub(r"\\d(?:\{(\d+)\})?", lambda digits: "#" * int(digits[1] or 1), body)
    if not re.fullmatch(r"(?:[\w#/:=@-]|\\\W)*", body):
        raise ValueError(f"cannot write {regex!r} as a wildcard")
    yield ("" if regex.startswith("^") else "*") + body.replace("\\", "") + ("" if regex.endswith("$") else "*")


def wildcards(clause: types.MatchLogic) -> list[str]:
    match clause:
        case types.ClauseEquals(text):
            return [text]
        case types.ClauseStartsWith(text):
            return [f"{text}*"]
        case types.ClauseEndsWith(text):
            return [f"*{text}"]
        case types.ClauseContains(text):
            return [f"*{text}*"]
        case types.ClauseRegex(regex):
            return list(regex_wildcards(regex))
        case types.ClauseOr(clauses):
            return [wildcard for inner in clauses for wildcard in wildcards(inner)]
        case types.ClauseAnd([inner, condition]) if condition == NOT_SPEECH:
            return wildcards(inner)
    raise ValueError(f"cannot write {clause!r} as wildcards")


def bands(prices: types.ModelPrice) -> list[list[float | None]]:
    """For each size of prompt: the tokens above which it applies, and then the prices of PRICE_KEYS."""
    values = [vars(prices).get(key) for key in PRICE_KEYS]
    starts = {tier.start for value in values if isinstance(value, types.TieredPrices) for tier in value.tiers}

    def price(value: object, start: int) -> float | None:
        if isinstance(value, types.TieredPrices):
            value = [value.base, *(tier.price for tier in value.tiers if tier.start <= start)][-1]
        return None if value is None else float(str(value))

    return [[start, *(price(value, start) for value in values)] for start in sorted({0, *starts})]


def moment(day: date, hour: int = 0) -> datetime:
    return datetime.combine(day, time(hour), UTC)


def periods(model: types.ModelInfo) -> list[Period]:
    """The prices of each tier, oldest first. A model that lacks a price for input or output has none."""
    conditions = model.prices if isinstance(model.prices, list) else []
    peaks = [(c.constraint, c.prices) for c in conditions if isinstance(c.constraint, types.TimeOfDateConstraint)]
    if peaks:
        model = replace(
            model, prices=[c for c in conditions if not isinstance(c.constraint, types.TimeOfDateConstraint)]
        )
    variants = model.price_variants or []
    constraints = [c.constraint for c in conditions] + [variant.constraint for variant in variants]
    days = sorted({EPOCH, *(c.start_date for c in constraints if isinstance(c, types.StartDateConstraint))})

    def history(context: dict[str, str]) -> list[Period]:
        def is_offered(day: date) -> bool:
            own = (variant.constraint for variant in variants if variant.when == context)
            return not context or any(c is None or c.active(moment(day)) for c in own)

        priced = [(day, bands(model.get_prices(moment(day), context))) for day in days if is_offered(day)]
        changes = (next(same) for _, same in itertools.groupby(priced, lambda pair: pair[1]))
        return [
            ({} if day == EPOCH else {"from": int(moment(day).timestamp()) * 1000}) | {"bands": rows}
            for day, rows in changes
            if rows[0][1] and rows[0][-1]
        ]

    standard = history({})
    if not standard:
        return []
    if peaks:
        # The list gives peak prices no date. They are taken to have come with the latest change.
        peak, usual = bands(peaks[-1][1]), bands(model.get_prices(moment(days[-1])))
        hours = [hour for hour in range(24) if any(when.active(moment(EPOCH, hour)) for when, _ in peaks)]
        factor = (usual[0][1] or 0) / (peak[0][1] or 1)
        standard[-1] |= {"bands": peak, "off_peak": {"factor": factor, "peak_hours": hours}}
    others = [{"tier": tier} | period for tier in TIERS for context in TIERS[tier] for period in history(context)]
    return standard + others


def lines() -> Iterator[str]:
    package = distribution("genai-prices")
    yield f"# Made by scripts/update_prices.py from genai-prices {package.version} on {datetime.now(UTC).date()}."
    yield "# Do not edit it: config/models.toml says how to set a price of your own."
    yield "#"
    yield "# A provider: its name, `general` if its prices also serve at other hosts or else `own`, and its hosts."
    yield "# Its models: a name, the names that mean it (* is any text, # a digit), and its periods. A band is the prompt"
    yield "# size above which it applies, then dollars for a million tokens: input, read, write, long write, output."
    yield "#"
    yield from (f"# {line}".rstrip() for line in (package.read_text("licenses/LICENSE") or "").splitlines())
    by_id = {provider.id: provider for provider in providers}
    for name, hosts in (GENERAL_HOSTS | OTHER_HOSTS).items():
        provider = by_id[name]
        for host in hosts.split():
            if not re.match(provider.api_pattern, f"https://{host.replace('*', 'a')}/"):
                raise ValueError(f"the list does not have {host} as a host of {name}")
        yield ""
        yield "\t".join([name, "general" if name in GENERAL_HOSTS else "own", hosts])
        for model in provider.models:
            names = dict.fromkeys(wildcard.lower() for wildcard in wildcards(model.match) if " " not in wildcard)
            if names and (prices := periods(model)):
                yield "\t".join([model.id.lower(), " ".join(names), json.dumps(prices, separators=(",", ":"))])


if __name__ == "__main__":
    OUTPUT.write_text("\n".join(lines()) + "\n", encoding="utf-8")
