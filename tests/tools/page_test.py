"""The page of `inlay dump --html`, in Chromium. Takes the folder of the built programs."""

import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select

PROGRAMS = Path(sys.argv.pop(1))
MARKUP = "</script><img src=x onerror=\"document.body.id='run'\"><!--"


class Page(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        options = webdriver.ChromeOptions()
        for flag in ("--headless", "--no-sandbox", "--window-size=1400,900", "--disable-background-networking"):
            options.add_argument(flag)
        options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
        cls.browser = webdriver.Chrome(options=options, service=Service(shutil.which("chromedriver")))
        cls.addClassCleanup(cls.browser.quit)
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))

    def tearDown(self):
        self.assertEqual([entry for entry in self.browser.get_log("browser") if entry["level"] == "SEVERE"], [])
        self.assertEqual(self.browser.execute_script("return performance.getEntriesByType('resource')"), [])

    def open(self, *arguments):
        page = self.folder / "page.html"
        subprocess.run([PROGRAMS / "inlay", "dump", "--target", "sm_90a", "--html", page, *arguments], check=True)
        self.browser.get(page.as_uri())

    def choose(self, menu, part):
        select = Select(self.browser.find_element(By.ID, menu))
        select.select_by_index(next(i for i, option in enumerate(select.options) if part in option.text))

    def line(self, pane, part):
        return self.browser.find_element(By.XPATH, f"//*[@id='{pane}']/div[contains(., '{part}')]")

    def lit(self, pane):
        return self.browser.execute_script(
            f"return [...document.querySelectorAll('#{pane} .lit')].map(line => line.textContent).join('\\n')"
        )

    def test_a_line_lights_up_what_it_became(self):
        self.open("--", PROGRAMS / "odd_stride")
        self.choose("kernel", "linear")
        self.line("source", "acc = dot(").click()
        self.assertIn("tile.dot", self.lit("output"))
        self.assertNotIn("tile.load", self.lit("output"))
        for stage, became in (("use-wgmma", "simt.mma"), ("threads.ll", "wgmma"), ("kernel.ptx", "wgmma.mma_async")):
            self.choose("stage", stage)
            self.assertIn(became, self.lit("output"))
            self.assertNotIn("cp.async.bulk", self.lit("output"))

        self.line("output", "cp.async.bulk.tensor.2d.shared").send_keys(Keys.ENTER)
        self.assertEqual(self.lit("source").strip(), "Tile left = x.load({i, k}, {rows, depth});")

    def test_a_layout_has_a_picture_that_names_each_elements_holder(self):
        self.open("--", PROGRAMS / "odd_stride")
        self.choose("kernel", "linear")
        self.choose("stage", "assign-layouts")
        self.line("source", "acc = dot(").click()
        figure = self.browser.find_element(By.XPATH, "//figure[@class='lit'][starts-with(figcaption, '128 x 128')]")
        canvas = figure.find_element(By.TAG_NAME, "canvas")
        pixel = "return [...arguments[0].getContext('2d').getImageData(arguments[1], arguments[2], 1, 1).data]"
        colours = [self.browser.execute_script(pixel, canvas, x, y) for x, y in ((0, 0), (9, 8), (2, 0), (0, 16))]
        self.assertEqual(colours[0], colours[1])
        self.assertEqual(len(set(map(tuple, colours))), 3)

        # The middle of wgmma's sums: row 64 is the fifth warp's first, and column 64 comes after 32 registers.
        ActionChains(self.browser).move_to_element(canvas).perform()
        self.assertIn("Element [64, 64]: warp 4, lane 0, register 32", figure.text)

    def test_names_and_sources_stay_text(self):
        source = self.folder / "<b>a&amp;.mlir"
        source.write_bytes(f"func.func @k() {{\n  return  // {MARKUP} DATA \u2028".encode() + b"\xff\n}\n")
        self.open(source)
        self.assertIn(MARKUP, self.line("source", "return").text)
        self.assertEqual(self.browser.find_element(By.TAG_NAME, "h2").text, str(source))
        self.open("--", PROGRAMS / "sample_program", "--name", MARKUP, "3")
        self.assertIn(MARKUP, self.browser.title)
        self.assertIn(MARKUP, self.browser.find_element(By.ID, "kernel").text)
        self.assertEqual(self.browser.find_elements(By.CSS_SELECTOR, "img, b, #run"), [])


unittest.main()
