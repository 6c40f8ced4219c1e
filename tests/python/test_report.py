import shutil
from pathlib import Path

import numpy as np
import pytest
from conftest import waves
from playwright.sync_api import expect, sync_playwright

NAMES = ["<b>u</b>", "</script>"]
PICTURE = "document.querySelector('#panels canvas').toDataURL()"


@pytest.mark.parametrize("width", [360, 1280])
@pytest.mark.parametrize("grid", [(14, 22), (8, 10, 12)])
def test_the_report_works_offline(latentpde, grid, width):
    np.save("own.npy", waves(2, grid))
    budgets = ["autoencoder.train.steps=20", "propagator.train.steps=20"]
    latentpde("run own.npy", f"data.axes=ntc{'xyz'[: len(grid)]}", f"data.fields={','.join(NAMES)}", *budgets)
    latentpde("eval runs/own --members 3")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": width, "height": 800}, offline=True)
        problems, requests = [], []
        page.on("console", problems.append)
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", lambda request: requests.append(request.url))
        address = Path("runs/own/report/report.html").resolve().as_uri()
        page.goto(address)

        expect(page.locator("#panels figure")).to_have_count(3)
        expect(page.locator("section").first).to_contain_text("The latent model")
        expect(page.locator("#by-step figcaption").first).to_have_text(f"Relative L2 error of {NAMES[0]}")
        assert page.locator("#field-control option").all_inner_texts() == NAMES and page.locator("b").count() == 0
        sliders = page.locator("#controls input:visible").all()
        assert len(sliders) == len(grid) - 1
        for slider in sliders:
            before = page.evaluate(PICTURE)
            slider.fill("0")
            assert page.evaluate(PICTURE) != before
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert not problems and requests == [address]
