import re

import numpy as np
import pytest

from depthcontrast_hub.errors import ReadError

ROWS = "1200.5,-2.25,0.125\n-3.5,4.75,10\n0.001,7,8.5\n"
XYZ = [[1200.5, -2.25, 0.125], [-3.5, 4.75, 10], [0.001, 7, 8.5]]
SPACED = ROWS.replace(",", " ")
EUROPEAN = ROWS.replace(",", ";").replace(".", ",")


def each_line(template, text=ROWS):
    return "".join(
        template.format(line, number=number) + "\n" for number, line in enumerate(text.splitlines())
    )


SAME_TABLE = {
    "commas": ROWS,
    "no last newline": ROWS.strip(),
    "aligned": each_line("   {}  ", ROWS.replace(",", "    ")),
    "tabs": ROWS.replace(",", "\t"),
    "padding tabs": SPACED.replace(" ", "\t\t", 1).replace(" ", "\t"),
    "pipes": ROWS.replace(",", " | "),
    "comma and space": ROWS.replace(",", ", "),
    "decimal commas": EUROPEAN,
    "decimal commas and spaces": EUROPEAN.replace(";", " "),
    "quoted decimal commas": each_line('"{}"', EUROPEAN.replace(";", '","')),
    "thousands with points": EUROPEAN.replace("1200", "1.200"),
    "thousands with commas": ROWS.replace("1200.5", '"1,200.5"'),
    "exponents and signs": SPACED.replace("0.001", "+1E-3").replace("-3", "\u22123"),
    "BOM and CRLF": "\ufeffX,Y,Z\r\n" + ROWS.replace("\n", "\r\n"),
    "old Mac line ends": ROWS.replace("\n", "\r"),
    "title, header and blank rows": "Hall 2, scanned 2024\n\nx,y,z\n,,\n" + ROWS.replace("\n", "\n\n,,\n"),
    "title that mentions the axes": "The x y z of the hall\n" + SPACED,
    "long preamble": "# note 1\n" * 500 + SPACED,
    "comments": "# 1 2 3\n" + each_line("{} # note\n// 4 5 6", SPACED),
    "CloudCompare": "//X Y Z\n3\n" + SPACED,
    "trailing separators": "x;y;z;\n" + each_line("{};", EUROPEAN),
    "pandas index": ",x,y,z\n" + each_line("{number},{}"),
    "pandas numbers": "0,1,2\n" + ROWS,
    "text column": "name,Easting,Northing,Elevation\n" + each_line('"post, #{number}",{}'),
    "unnamed text column": each_line("P{number} {}", SPACED),
    "reordered": "z;y;x\n" + re.sub(r"(.*);(.*);(.*)", r"\3;\2;\1", EUROPEAN),
    "joined files": "x,y,z\n" + ROWS.replace("\n", "\n\ufeffx,y,z\n", 1),
    "foreign header": "Rechts;Hoch;H\u00f6he\n" + EUROPEAN,
}


@pytest.mark.parametrize("text", SAME_TABLE.values(), ids=SAME_TABLE)
def test_text_as_people_save_it(read_bytes, text):
    cloud = read_bytes("a.TXT", text)
    assert cloud.xyz.tolist() == XYZ
    assert cloud.rgb is None and cloud.intensity is None


@pytest.mark.parametrize("missing", ["", "NaN", "n/a", "#N/A", "#VALUE!", "inf"])
@pytest.mark.parametrize("header", ["", "x,y,z\n"])
def test_a_point_with_a_missing_value_keeps_its_place(read_bytes, missing, header):
    cloud = read_bytes("a.csv", header + ROWS.replace("1200.5", missing))
    np.testing.assert_array_equal(cloud.xyz, [[np.nan] * 3, *XYZ[1:]])


@pytest.mark.parametrize("header", ["X (mm),Y (mm),Z (mm)", "x_mm,y_mm,z_mm", "x,y,z\n[mm],[mm],[mm]"])
def test_a_unit_in_the_header(read_bytes, header):
    cloud = read_bytes("a.csv", f"{header}\n{ROWS}")
    assert (cloud.unit, cloud.xyz.tolist()) == ("mm", XYZ)


@pytest.mark.parametrize(
    ("extra", "rgb", "intensity"),
    [
        ("51", None, 0.2),
        ("0.2 17", None, 0.2),
        ("255 51 0", [1, 0.2, 0], None),
        ("1 0.2 0.5", [1, 0.2, 0.5], None),
        ("0.6 0 0.8", None, None),
        ("0 -1 0 255 51 0", [1, 0.2, 0], None),
        ("255 51 0 0.6 0 0.8", [1, 0.2, 0], None),
        ("0.4 255 51 0", [1, 0.2, 0], 0.4),
        ("255 102 0 7", [1, 0.4, 0], None),
    ],
)
def test_unnamed_columns(read_bytes, extra, rgb, intensity):
    cloud = read_bytes("a.xyz", each_line(f"{{}} {extra}", SPACED))
    for found, expected in ((cloud.rgb, rgb), (cloud.intensity, intensity)):
        assert found is None if expected is None else np.allclose(found, expected)


def test_pts_joins_its_scans_and_uses_leicas_intensity(read_bytes):
    text = "2\n0 0 1 -2048 255 0 0\n0 1 0 2047 0 255 0\n1\n1 0 0 -1229 0 0 255\n"
    cloud = read_bytes("a.pts", text)
    np.testing.assert_allclose(cloud.intensity, [0, 1, 0.2])
    assert cloud.rgb.tolist() == np.eye(3).tolist()
    with pytest.raises(ReadError, match="claims 4 points, but the file holds 3"):
        read_bytes("a.pts", text.replace("\n1\n", "\n2\n"))


@pytest.mark.parametrize(
    ("text", "option", "value", "first"),
    [
        ("1,234;5,678;9,123\n", "decimal", "comma", [1.234, 5.678, 9.123]),
        ("1,234;5,678;9,123\n", "decimal", "point", [1234, 5678, 9123]),
        (each_line("{number},{}"), "columns", "_,x,y,z", XYZ[0]),
        ("a,b,c,d\n" + each_line("{},5"), "columns", "y,x,z,_", [-2.25, 1200.5, 0.125]),
        (each_line("{},9{number},80,70,20{number}"), "columns", "x y z r g b i", XYZ[0]),
    ],
)
def test_an_ambiguous_table_names_the_option_that_settles_it(read_bytes, text, option, value, first):
    with pytest.raises(ReadError, match=f"--{option}"):
        read_bytes("a.csv", text)
    assert read_bytes("a.csv", text, **{option: value}).xyz[0].tolist() == first


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ROWS + "1.5,2", "line 4 has 2 cells"),
        (ROWS + "1,2,3,4\n", "line 4 has 4 cells"),
        (ROWS.replace("-2.25", "oops"), "line 1 has 'oops'"),
        (ROWS * 9000 + "1,two,3\n", "line 27001 has 'two'"),
        (EUROPEAN.replace("4,75", "4.75"), "line 2 has '4.75'"),
        ("x,y,z\n1,5,2,5,3,5\n", "decimal mark is also its separator"),
        ("lat,lon,alt\n" + ROWS, "degrees"),
        ("x (m),y (m),z (ft)\n" + ROWS, "ft and m"),
        ("x,y,z,x\n" + each_line("{},1"), "more than one column named x"),
        ("x,y,intensity\n" + ROWS, "does not name x, y and z"),
        ("4\n" + ROWS, "claims 4 points"),
        ("x,y,z\n1,a,b\n" + ROWS, "line 2 has 'a'"),
        ("x,y,z\n", "no rows"),
        ("nan nan nan\n", "none of its 1 points"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_damaged_table_names_the_cause(read_bytes, text, message):
    with pytest.raises(ReadError, match=message):
        read_bytes("a.csv", text)
