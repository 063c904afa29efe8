import re
from pathlib import Path

import msgspec
import yaml

from proxy.config import Config
from proxy.config_sources import load

ROOT = Path(__file__).parents[1]


def keys(values, above=()):
    nested = (keys(value, (*above, key)) for key, value in values.items() if isinstance(value, dict))
    return {(*above, key) for key in values}.union(*nested)


def test_the_sample_config_lists_every_setting_at_its_default():
    assert load(ROOT / "config.yaml", environ={}) == Config()
    assert keys(yaml.safe_load((ROOT / "config.yaml").read_text())) == keys(msgspec.to_builtins(Config()))


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    pages = sorted((ROOT / "docs").glob("*.md"))
    for page in [ROOT / "README.md", *pages]:
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
    assert [page.name for page in pages if f"docs/{page.name}" not in (ROOT / "README.md").read_text()] == []
