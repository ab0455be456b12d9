"""The web crawler: downloads the pages that sitemaps, feeds and URL lists name into a directory.

`crawler.crawl_sites` is the entry point. `trunsum_preprocess.extract` reads the output directory.
"""
