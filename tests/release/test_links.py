import re

from tests.support.paths import ROOT


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_in_the_manual_leads_somewhere():
    links = [
        (page, page.parent / file if file else page, anchor)
        for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
        for file, anchor in re.findall(
            r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text(encoding="utf-8")
        )
    ]
    broken = [link for link in links if not link[1].exists() or (link[2] and link[2] not in anchors(link[1]))]
    assert (len(links) > 50, broken) == (True, [])
