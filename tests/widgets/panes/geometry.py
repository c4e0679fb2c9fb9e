"""Where things lie in the graph's SVG."""

import re
from itertools import combinations

import numpy as np

_T = np.linspace(0, 1, 40)[:, None]
_BEZIER = np.hstack([(1 - _T) ** 3, 3 * (1 - _T) ** 2 * _T, 3 * (1 - _T) * _T**2, _T**3])
_SLACK = 1.5  # an arrow may touch what it starts or ends at


def corners(rect):
    x, y, width, height = (float(rect.get(name)) for name in ("x", "y", "width", "height"))
    return x, y, x + width, y + height


def _label_box(edge):
    texts = edge.findall("text")
    size = float(texts[0].get("font-size"))
    right = float(texts[-1].get("x")) + len(texts[-1].text) * size * 0.6
    baseline = float(texts[0].get("y"))
    return float(texts[0].get("x")), baseline - size, right, baseline + 2


def obstacles(svg):
    """Each card, header, argument and label, as a name and a box."""
    found = [(row.get("data-key"), corners(row.find("rect"))) for row in svg.iterfind("g[@data-key]")]
    found += [(box.find("text").text, corners(box.find("rect"))) for box in svg.iterfind("g[@class='node']")]
    labelled = [edge for edge in svg.iterfind("g[@class='edge']") if edge.find("text") is not None]
    return found + [(edge.find("text").text, _label_box(edge)) for edge in labelled]


def arrows(svg):
    """Points along each arrow."""
    for path in svg.iterfind("g[@class='edge']/path"):
        controls = np.array(re.findall(r"-?[\d.]+", path.get("d")), dtype=float).reshape(-1, 2)
        yield np.vstack([_BEZIER @ controls[start : start + 4] for start in range(0, len(controls) - 1, 3)])


def crossed(svg):
    """The names of all that an arrow runs through."""
    boxes = obstacles(svg)
    found = set()
    for points in arrows(svg):
        x, y = points.T
        for name, (left, top, right, bottom) in boxes:
            if np.any((x > left + _SLACK) & (x < right - _SLACK) & (y > top + _SLACK) & (y < bottom - _SLACK)):
                found.add(name)
    return found


def overlapping(svg):
    found = []
    for (name, one), (other_name, other) in combinations(obstacles(svg), 2):
        across = min(one[2], other[2]) - max(one[0], other[0])
        down = min(one[3], other[3]) - max(one[1], other[1])
        if across > 0.5 and down > 0.5:
            found.append((name, other_name))
    return found
