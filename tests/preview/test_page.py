"""The HTML page in headless Chromium, opened as a local file."""

import io
import os
import shutil

import numpy as np
import pytest
from PIL import Image

from sparseup.preview.page import write_page
from sparseup.preview.types import Panel, Preview

webdriver = pytest.importorskip("selenium.webdriver")
Keys = webdriver.Keys
CHROMIUM, DRIVER = shutil.which("chromium"), shutil.which("chromedriver")
pytestmark = pytest.mark.skipif(not (CHROMIUM and DRIVER), reason="needs chromium and chromedriver")

NAME = '</title><b id=markup>$name & "é" \'</script>.png'
LEVELS = 10, 70, 130, 190


def make_panel(level):
    """Red identifies the panel, and green is the column index."""
    pixels = np.zeros((100, 200, 3), np.uint8)
    pixels[..., 0], pixels[..., 1] = level, np.arange(200)
    return Panel(f"{level} {NAME}", NAME, pixels)


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    path = tmp_path_factory.mktemp("page") / "page.html"
    with path.open("wb") as stream:
        write_page(Preview(NAME, NAME, [make_panel(level) for level in LEVELS]), stream)
    options = webdriver.ChromeOptions()
    options.binary_location = CHROMIUM
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    flags += " disable-sync remote-debugging-pipe" + " no-sandbox" * (
        hasattr(os, "geteuid") and os.geteuid() == 0
    )
    for flag in flags.split():
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(DRIVER)) as driver:
        driver.get(path.as_uri())
        yield driver


def capture_middle_row(browser):
    screenshot = browser.find_element("id", "viewer").screenshot_as_png
    return np.array(Image.open(io.BytesIO(screenshot)).convert("RGB"))[50].astype(int)


def press_keys(browser, *keys, shift=False):
    actions = webdriver.ActionChains(browser)
    (actions.key_down(Keys.SHIFT) if shift else actions).send_keys(*keys).key_up(Keys.SHIFT).perform()


def test_names_stay_text_and_nothing_is_loaded(browser):
    browser.refresh()
    assert browser.find_element("tag name", "h1").text == NAME and browser.title.startswith(NAME)
    assert browser.find_element("id", "after-description").text == NAME
    assert browser.find_element("id", "after-image").get_attribute("alt") == f"130 {NAME}"
    assert not browser.find_elements("id", "markup")
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []
    assert browser.get_log("browser") == []


def test_the_keyboard_moves_the_divider_selects_zooms_and_pans(browser):
    browser.refresh()
    assert capture_middle_row(browser)[[80, 120], :2].tolist() == [[70, 80], [130, 120]]
    press_keys(browser, *[Keys.TAB] * 3, *[Keys.RIGHT] * 5, Keys.DOWN)
    assert capture_middle_row(browser)[[120, 180], 0].tolist() == [70, 190]
    press_keys(browser, "+")
    assert capture_middle_row(browser)[[20, 180], 1].tolist() == [60, 140]
    press_keys(browser, *[Keys.LEFT] * 20, shift=True)
    assert capture_middle_row(browser)[[20, 180], 1].tolist() == [10, 90]


def test_the_pointer_drags_the_divider(browser):
    browser.refresh()
    webdriver.ActionChains(browser, 0).drag_and_drop_by_offset(
        browser.find_element("id", "viewer"), -60, 0
    ).perform()
    assert capture_middle_row(browser)[[20, 60], 0].tolist() == [70, 130]
