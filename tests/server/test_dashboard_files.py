import re
from importlib.resources import files


async def test_the_page_is_served_under_a_strict_policy_and_nothing_beside_it(start):
    rig = await start()
    async with rig.http.get(f"{rig.url}/_tailfold") as page:
        assert (page.url.path, page.content_type) == ("/_tailfold/", "text/html")
        policy = page.headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy
    assert not re.search(r"unsafe|\*|http|data:", policy)
    for path in ("/..%2Fown.py", "/own.py", "x", "/static/app.js"):
        async with rig.http.get(f"{rig.url}/_tailfold{path}") as answer:
            assert answer.status == 404


def test_the_page_names_no_other_host():
    texts = [file.read_text("utf-8") for file in (files("proxy.server") / "static").iterdir()]
    assert set(re.findall(r"https?://[^\s\"']+", "\n".join(texts))) == {"http://www.w3.org/2000/svg"}
