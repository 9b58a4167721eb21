"""Countries under the codes and names that publishers give them, and the aggregates listed beside them."""

import re
import unicodedata
from collections.abc import Collection
from functools import cache

# What ISO 3166 lacks or spells otherwise, by the three-letter code that stands for it here.
_OTHER_SPELLINGS = {
    "ANT": "Netherlands Antilles",
    "BES": "Bonaire, Saint Eustatius and Saba|Caribbean Netherlands",
    "BRN": "Brunei",
    "CHI": "Channel Islands|JG|OWID_CIS",
    "CHN": "China, mainland|China, P.R.: Mainland",
    "CIV": "Ivory Coast",
    "COD": "ZAR|Zaire|Congo (Kinshasa)",
    "COG": "Congo (Brazzaville)",
    "CPV": "Cape Verde",
    "CSK": "OWID_CZS|Czechoslovakia",
    "DDR": "OWID_GDR|East Germany|German Democratic Republic",
    "FLK": "Falkland Islands",
    "FRO": "Faeroe Islands",
    "FSM": "Micronesia, Fed. Sts.|Micronesia (FS of)|Micronesia (country)",
    "FXX": "FX|Metropolitan France|France (metropolitan)",
    "GBR": "UK",
    "GRC": "EL",
    "HKG": "Hong Kong SAR|Hong Kong SAR, China|Hong Kong, China|China, P.R.: Hong Kong",
    "KOR": "Korea",
    "LAO": "Lao",
    "MAC": "Macao SAR|Macao SAR, China|Macao, China|China, P.R.: Macao",
    "MAF": "Saint Martin",
    "MKD": "Macedonia|Macedonia, FYR|TFYR of Macedonia|The former Yugoslav Republic of Macedonia",
    "MMR": "Burma",
    "NLD": "Netherlands (Kingdom of the)",
    "PRI": "Puerto Rico (US)",
    "PRK": "Korea, Dem. Rep.",
    "PSE": "WBG|Palestine|West Bank and Gaza|West Bank and Gaza Strip"
    "|Palestinian Territories|Occupied Palestinian Territory",
    "ROU": "ROM",
    "RUS": "Russia",
    "SCG": "OWID_SRM|Serbia and Montenegro",
    "SHN": "Saint Helena",
    "SOM": "Somalia, Fed. Rep.",
    "SUN": "OWID_USS|USSR|Soviet Union",
    "SWZ": "Swaziland",
    "SXM": "Sint Maarten",
    "TLS": "TMP|East Timor",
    "TUR": "Turkey",
    "TWN": "Chinese Taipei|Taiwan, China",
    "TZA": "U.R. of Tanzania: Mainland",
    "VAT": "Vatican|Vatican City|Holy See",
    "VEN": "Venezuela, RB",
    "VIR": "United States Virgin Islands",
    "WLF": "Wallis and Futuna Islands",
    "XKX": "XK|XKO|XKV|KSV|OWID_KOS|Kosovo",
    "YEM": "Yemen, Rep.",
    "YUG": "OWID_YGS|Yugoslavia",
}
_ABBREVIATIONS = {
    "dem": "democratic",
    "dpr": "democratic peoples republic",
    "dr": "democratic republic",
    "macau": "macao",
    "pdr": "peoples democratic republic",
    "rep": "republic",
    "st": "saint",
    "ur": "united republic",
}
_AGGREGATE_CODE = re.compile(
    # The World Bank's, in three letters and in two.
    "AFE|AFR|AFW|ARB|CEB|CSS|EAP|EAR|EAS|ECA|ECS|EMU|EUU|FCS|HIC|HPC|IBD|IBT|IDA|IDB|IDX|INX|LAC|LCN|LDC|LIC|LMC|LMY"
    "|LTE|MEA|MIC|MNA|NAC|NOC|OEC|OED|OSS|PRE|PSS|PST|SAS|SSA|SSF|SST|TEA|TEC|TLA|TMN|TSA|TSS|UMC|WLD"
    "|1A|1W|4E|7E|8S|B8|F1|OE|S[1-4]|T[2-7]|V[1-4]|X[C-JL-QTUY]|Z[47F-JQT]"
    # Eurostat's, the OECD's and Our World in Data's.
    r"|(EU|EA|EEA|EFTA|OECD)(\d+)?([_-]\w+)?|(EU\d*|WX|NON|E)OECD|OECD[AEPS]\w*|OAVG|G-?(7|20)M?|DAC|BRIICS|W|WORLD"
    r"|OWID_(WRL|AFR|ASI|EUR|EUN|EU27|NAM|OCE|SAM|HIC|LIC|LMC|UMC)|(WB|WHO|UN|UNSDG|UNM49|UNICEF)_\w+"
)
# Our World in Data says whose definition a region follows, as in "Africa (UN)".
_DEFINED_BY = re.compile(
    r".+ \((UN|UN ?(SDG|M49|DP|ICEF|ESCO|WPP)|SDG|WB|WHO|FAO|ILO|IEA|EIA?|BP|GCP|PIP|WID|MPD|Maddison|Ember)\)"
)
_CODE_AND_NAME = re.compile(r"([A-Z\d_]+): ?.+")
_AGGREGATE_NAME = re.compile(
    r"(world|total|africa|asia|europe|oceania|americas|caribbean|latin america|melanesia|polynesia"
    r"|(?!south africa)((north|south|east|west|central|middle)(ern)? ?(and )?){1,3}(africa|america|asia|europe)"
    r"|asia (and )?pacific|australia and new zealand|rest of (the )?world|non oecd"
    r"|arab world|not classified|g7|g20)( excl.*| total)?"
    r"|(european union|euro area|european economic area|european free trade|oecd|ibrd"
    r"|ida (total|only|blend|and)|sub saharan africa|africa (eastern|western)"
    r"|east asia|europe and central asia|latin america and|middle east|central europe and"
    r"|south asia|(least|less|more) developed|land ?locked developing|small island developing"
    r"|heavily indebted|fragile and conflict)\b.*"
    r"|((high|low) and )?(high|low|((lower|upper) )?middle) income\b.*"
    r"|.*(demographic dividend|small states)"
)


def to_iso3(label: object) -> str | None:
    """The three-letter code of a country given by its code or its English name; None if it is not known."""
    return _spellings().get(_words(_without_name(str(label))))


def is_aggregate(label: str) -> bool:
    """Whether this is the code or the name of a group of countries."""
    by_name = _AGGREGATE_NAME.fullmatch(_fold(label)) or _DEFINED_BY.fullmatch(label)
    return bool(by_name or _AGGREGATE_CODE.fullmatch(_without_name(label)))


def mostly_countries(labels: Collection[object]) -> bool:
    """Half of the US states share their two letters with a country, so a bare majority is too few."""
    return len(labels) > 0 and sum(to_iso3(label) is not None for label in labels) >= 0.7 * len(labels)


def mostly_two_letter_codes(labels: Collection[str], any_letters: bool) -> bool:
    """Whether NA, among these labels, is Namibia or North America and not a missing value."""
    pairs = [label for label in labels if re.fullmatch(r"[A-Z]{2}", label)]
    if 2 * len(pairs) < len(labels):
        return False
    return any_letters or set(pairs) <= {"AF", "AN", "AS", "EU", "OC", "SA"} or mostly_countries(pairs)


def _without_name(label: str) -> str:
    """GRC, where SDMX writes "GRC: Greece"."""
    return both[1] if (both := _CODE_AND_NAME.fullmatch(label)) else label


def _fold(name: str) -> str:
    """Without case, accents and punctuation."""
    plain = re.sub(r"[\u0300-\u036f'’]|(?<=\b\w)\.", "", unicodedata.normalize("NFKD", name))
    return " ".join(re.findall(r"\w+", plain.lower().replace("&", " and ")))


def _words(name: str) -> frozenset[str]:
    """What "Congo, Dem. Rep." and "D.R. of the Congo" have in common."""
    words = _fold(name).split()
    if len(words) == 1:
        return frozenset(words)  # AND and ST are codes
    return frozenset(" ".join(_ABBREVIATIONS.get(word, word) for word in words).split()) - {
        "and",
        "of",
        "the",
    }


@cache
def _spellings() -> dict[frozenset[str], str]:
    import pycountry

    fields = ("alpha_2", "alpha_3", "name", "official_name", "common_name")
    known = {
        _words(value): country.alpha_3
        for country in pycountry.countries
        for field, value in country
        if field in fields
    }
    return known | {
        _words(name): code for code, names in _OTHER_SPELLINGS.items() for name in (code, *names.split("|"))
    }
