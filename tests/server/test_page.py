import os
from dataclasses import replace
from pathlib import Path

import pytest
from PIL import Image
from playwright.sync_api import expect

import tercet

NAME = '<img src=x onerror=alert(1)> "Ana"'


def look(page, name):
    """For a person who wants to see the page as the tests do."""
    if folder := os.environ.get("TERCET_SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{name}.png"), full_page=True)


@pytest.mark.parametrize("width", [1200, 375])
def test_enrol_identify_compare_and_remove(browser, serving, model, few, tmp_path, width):
    server = serving(tmp_path / "g.db", "--model", model.location)
    page, requests = browser.new_page(viewport={"width": width, "height": 800}), []
    page.on("request", lambda request: requests.append(request.url.removeprefix("blob:")))
    page.goto(server.url)
    expect(page.locator("#people .status")).to_have_text("No one is enrolled yet.")
    look(page, f"empty-{width}")

    page.get_by_label("Choose a photo").set_input_files(few / "symbol-200/01.png")
    expect(page.locator("#identify .status")).to_contain_text("Give this photo a name")
    page.get_by_label("Name").press_sequentially(NAME + "\n")
    expect(page.locator("#matches strong")).to_have_text(NAME)
    expect(page.locator("#identities img")).to_have_count(1)
    page.get_by_label("Choose a photo").set_input_files(few / "symbol-201/01.png")
    expect(page.locator("#matches")).to_contain_text("Unknown")
    expect(page.locator("#matches small")).to_contain_text("threshold")
    page.get_by_label("First photo").set_input_files(few / "symbol-200/01.png")
    page.get_by_label("Second photo").set_input_files(few / "symbol-201/01.png")
    expect(page.locator("#compare .status")).to_contain_text("Different")
    look(page, f"busy-{width}")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.locator("[onerror]").count() == 0

    page.get_by_label("Search").fill("nobody")
    expect(page.locator("#people .status")).to_have_text("No name matches.")
    page.get_by_label("Search").fill("ana")
    expect(page.locator("#identities li")).to_have_count(1)
    for key in ("Tab", "Enter", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#identities li")).to_have_count(0)
    assert tercet.Gallery(tmp_path / "g.db").identities() == []
    assert all(url.startswith((server.url, "data:")) for url in requests)


def test_a_token_the_camera_and_errors(browser, serving, model, few, tmp_path):
    tercet.Gallery(tmp_path / "g.db", model).enroll_data(few)
    server, page = serving(tmp_path / "g.db", TERCET_TOKEN="sesame"), browser.new_page()
    page.goto(server.url)
    page.locator("#token").press_sequentially("wrong\n")
    expect(page.locator("#login .status")).to_have_text("That token was not accepted.")
    page.locator("#token").press_sequentially("sesame\n")
    expect(page.locator("#identities img")).to_have_count(3)
    page.get_by_role("button", name="Use the camera").click()
    page.get_by_role("button", name="Take the photo").click()
    expect(page.locator("#matches li")).to_have_count(1)

    (few / "broken.png").write_text("<html>")
    page.get_by_label("Choose a photo").set_input_files(few / "broken.png")
    expect(page.locator("#identify .error")).to_contain_text("it is not a JPEG")
    look(page, "error")
    server.kill()
    server.wait()
    page.get_by_label("Search").fill("s")
    expect(page.locator("#people .error")).to_contain_text("cannot be reached")


def test_each_face_of_a_group_gets_its_box_and_can_be_enrolled(
    browser, serving, yunet, orl, tmp_path
):
    grey = tercet.Embedder.load("pixels")
    crop = replace(grey.config.preprocessing, faces=True)
    config = replace(grey.config, preprocessing=crop, published_threshold=0.2)
    replace(grey, config=config).save(tmp_path / "model")
    tercet.Gallery(tmp_path / "g.db", tmp_path / "model").enroll("Ana", orl / "s1/1.pgm")
    group = Image.new("L", (480, 200), 60)
    for i in range(3):
        group.paste(Image.open(orl / f"s{i + 1}/1.pgm"), (40 + 150 * i, 40))
    group.save(tmp_path / "group.png")

    page = browser.new_page()
    page.goto(serving(tmp_path / "g.db").url)
    page.get_by_label("Choose a photo").set_input_files(tmp_path / "group.png")
    expect(page.locator(".box")).to_have_count(3)
    left = page.locator("#photo").bounding_box()["x"]
    for i, box in enumerate(page.locator(".box").all()):
        assert box.bounding_box()["x"] - left == pytest.approx(48 + 150 * i, abs=15)
    page.get_by_role("button", name="Enrol this face").last.click()
    page.keyboard.type("Cy\n")
    expect(page.locator(".box").last).to_have_text("Cy")
    look(page, "group")
