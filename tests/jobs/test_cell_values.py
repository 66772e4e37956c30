"""Tests that cleaned cell values reach the tables. The reviews are synthetic."""

from datetime import date


def test_run_stores_cleaned_values(local_fixture):
    header = ("review_id", "rating", "review_date", "text", "follow_up", "follow_up_date")
    notice = "[This review was collected as part of a promotion.]"
    rows = [
        ("A", 10, "Bewertet in Deutschland am 5. März 2026", f"{notice} The lid leaks.\nRead more", "无", ""),
        ("B", 9, "3 days ago", "The handle broke, my card is 4111 1111 1111 1111", "nan", ""),
        ("C", 4, "20 Agu 2026", "kirim telat, barang rusak", "空", ""),
        ("D", 5, "2026-09-01", "The media could not be loaded.", "用了一周就漏水", "[购买6天后追评]"),
    ]
    local_fixture.run_pipeline(local_fixture.write_dump("2026-10-04.csv", rows, header))
    columns = ("text", "rating", "review_date", "status", "flags")
    stored_rows = sorted(local_fixture.read_rows("reviews"), key=lambda row: row["review_date"])
    assert [[row[name] for name in columns] for row in stored_rows] == [
        ["The lid leaks.", 5, date(2026, 3, 5), "scored", ["sponsored"]],
        ["kirim telat, barang rusak", 2, date(2026, 8, 20), "unsupported_language", []],
        ["The media could not be loaded.", 2.5, date(2026, 9, 1), "placeholder", []],
        ["用了一周就漏水", None, date(2026, 9, 7), "scored", ["estimated_date"]],
        ["The handle broke, my card is [card]", 4.5, date(2026, 10, 1), "scored", ["masked", "estimated_date"]],
    ]
