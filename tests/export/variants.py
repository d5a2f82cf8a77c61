"""One table, saved in the many ways in which people and their programs really save it."""

import csv
import gzip
import io
import json


def variants_of(frame, text_column):
    """Two dictionaries of files by name: those that score.py must read, and any others."""
    plain, tabbed = frame.to_csv(index=False), frame.to_csv(index=False, sep="\t")
    lines = frame.to_json(orient="records", lines=True, force_ascii=False)
    header, first, *others = plain.splitlines(keepends=True)
    rest, commas = "".join(others), "," * (frame.shape[1] - 1)

    def with_first_text(text, sep=",", **options):
        """`text` goes into the file as it is, without any quoting."""
        changed = frame.assign(**{text_column: ["@", *frame[text_column][1:]]})
        return changed.to_csv(index=False, sep=sep, **options).replace("@", text)

    text = frame[text_column][0]
    workbook = io.BytesIO()
    frame.replace("\x07", "bell").to_excel(workbook, index=False)
    readable = {
        "plain": plain,
        "tsv": tabbed,
        "json-lines": lines,
        "semicolons": frame.to_csv(index=False, sep=";"),
        "bom": "\ufeff" + plain,
        "bom-json-lines": "\ufeff" + lines,
        "crlf": plain.replace("\n", "\r\n"),
        "cr": plain.replace("\n", "\r"),
        "no-last-newline": plain.rstrip("\n"),
        "blank-lines-around": f"\n\n{plain}\n\n",
        "all-quoted": frame.to_csv(index=False, quoting=csv.QUOTE_ALL),
        "pandas-index": frame.to_csv(),
        "pandas-index-tsv": frame.to_csv(sep="\t"),
        "spelt-header": header.upper().replace(",", " , ") + first + rest,
        "columns-reversed": frame[frame.columns[::-1]].to_csv(index=False),
        "extra-column": frame.assign(note='a, "b"').to_csv(index=False),
        "line-break-in-a-cell": with_first_text(f'"{text}\nmore"'),
        "quote-inside-a-cell": with_first_text(f'{text} 5" tall'),
        "decomposed-accents": plain.replace("\u00e9", "e\u0301"),
        "odd-spaces": with_first_text(text.replace(" ", "\u00a0 ") + "\u200b"),
        "repeated-row": plain + first,
        "json-numbers-as-text": frame.astype(str).to_json(orient="records", lines=True),
    }
    others = {
        "empty": "",
        "header-only": header,
        "no-header": first + rest,
        "title": "My jokes\n" + plain,
        "separator-hint": "sep=,\n" + plain,
        "fenced": f"```text\n{plain}```\n",
        "header-repeated": plain + plain,
        "blank-line-within": f"{header}{first}\n{rest}",
        "empty-cells-within": f"{header}{first}{commas}\n{rest}",
        "empty-text": with_first_text(""),
        "empty-last-text": f'{plain}""\n',
        "total-row": f"{plain}Total{commas}\n",
        "cut-short": plain[:-12],
        "column-twice": frame.assign(**{f"{text_column} ": text.upper()}).to_csv(index=False),
        "id-twice": frame.assign(id=7).to_csv(index=False),
        "unquoted-comma": with_first_text(f"{text}, he said"),
        "comma-at-the-end": with_first_text(f"{text},"),
        "open-quote": with_first_text(f'"{text}'),
        "open-quote-tsv": with_first_text(f'"{text}', "\t"),
        "quoted-start": with_first_text(f'"so," {text}'),
        "quoted-start-tsv": with_first_text(f'"so," {text}', "\t"),
        "quotes-in-two-rows-tsv": with_first_text(f'"{text}', "\t").rstrip("\n") + '"\n',
        "tab-in-a-text-tsv": with_first_text(f"{text}\tmore", "\t"),
        "backslash-escapes": with_first_text(f'"{text} \\"so\\""'),
        "pipes": frame.to_csv(index=False, sep="|"),
        "nul": with_first_text(f"{text}\0"),
        "json-array": frame.to_json(orient="records"),
        "json-indented": frame.to_json(orient="records", indent=2),
        "json-columns": frame.to_json(),
        "json-broken-line": lines.replace("}", "", 1),
        "json-trailing-commas": lines.replace("}\n", "},\n"),
        "json-late-id": lines + json.dumps(frame.iloc[0].to_dict() | {"id": "x"}, default=int),
        "utf-16": plain.encode("utf-16"),
        "utf-16-without-bom": plain.encode("utf-16-le"),
        "windows-1252": plain.encode("cp1252", "replace"),
        "gzip": gzip.compress(plain.encode()),
        "parquet": frame.to_parquet(),
        "xlsx": workbook.getvalue(),
    }
    return tuple(
        {name: file if isinstance(file, bytes) else file.encode() for name, file in files.items()}
        for files in (readable, others)
    )
