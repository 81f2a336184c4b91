"""The table's ratios as bars."""

from collections.abc import Mapping

from benchmarks.timing import Work


def chart(ratios: Mapping[Work, float]) -> str:
    """As SVG."""
    import vl_convert

    def panel(title: str, trains: bool) -> dict:
        values = [
            {
                "work": str(work).removesuffix(", model(x)").removesuffix(", fit"),
                "ratio": ratio,
                "end": max(1, ratio),
                "label": f"{ratio:.1f}x",
            }
            for work, ratio in ratios.items()
            if work.trains == trains
        ]
        x = {"field": "ratio", "type": "quantitative", "title": "times as fast as the fastest peer"}
        encoding = {"x": x, "y": {"field": "work", "type": "nominal", "sort": None, "title": None}}
        beside = {"x": x | {"field": "end"}, "text": {"field": "label"}}
        layers = [
            {"mark": {"type": "bar", "color": "#FF6600" if trains else "#0099FF"}, "encoding": encoding},
            {"mark": {"type": "text", "align": "left", "dx": 3}, "encoding": encoding | beside},
            {"mark": {"type": "rule", "strokeDash": [3, 3]}, "encoding": {"x": {"datum": 1}}},
        ]
        return {"title": title, "data": {"values": values}, "layer": layers, "width": 220, "height": {"step": 17}}

    panels = [panel("Inference", False), panel("Training", True)]
    return vl_convert.vegalite_to_svg(
        {"hconcat": panels, "config": {"axis": {"labelLimit": 300}, "view": {"stroke": None}}}
    )
