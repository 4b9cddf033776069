<?php

declare(strict_types=1);

namespace Selvedge\Read;

/**
 * Finds the options that have been read. A shop's page asks for one 2,000 times, so a filter would be costly.
 * But WordPress counts how often each filter has been applied, in the order of their first use, and every read
 * applies one that is named after its option. That also shows what was read before this plugin was loaded.
 */
final class Options
{
    /** Read before WordPress has looked at the URL, and so by every page. */
    public const COMMON = 'common-option';
    public const OPTION = 'option';
    public const NETWORK = 'network-option';

    private Page $page;
    /** How many filters had been used when WordPress was loaded. */
    private ?int $commonFilters = null;
    /** @var array<string, true> Those that this render has made. */
    private array $added = [];
    /** @var array<string, true> Those that it has changed or deleted, which Rewrites judges. */
    private array $rewritten = [];

    public function __construct(Page $page)
    {
        $this->page = $page;
        add_action('wp_loaded', function (): void {
            $this->commonFilters = count($GLOBALS['wp_filters']);
        }, PHP_INT_MAX);
    }

    /** For a request that renders a page. */
    public function noteAdded(): void
    {
        $leaveToRewrites = function ($name): void {
            unset($this->added[$name]);
            $this->rewritten[$name] = true;
        };
        add_action('updated_option', $leaveToRewrites);
        add_action('deleted_option', $leaveToRewrites);
        add_action('added_option', function ($name): void {
            if (!isset($this->rewritten[$name]) && !str_contains((string) $name, '_transient_')) {
                $this->page->ignore($this->page->prefix . self::COMMON, (string) $name);
                $this->page->ignore($this->page->prefix . self::OPTION, (string) $name);
                $this->added[$name] = true;
            }
        });
    }

    /** Whether the render has made an option that may be either a setting or a counter. The next render will tell. */
    public function isUndecided(): bool
    {
        return (bool) $this->added;
    }

    /** @return string The names of all filters that have been used, each after a NUL. */
    public function addToPage(): string
    {
        $filters = array_keys($GLOBALS['wp_filters']);
        $firstLate = $filters[$this->commonFilters ?? count($filters)] ?? null;
        $filters[] = '';
        // There are thousands, so the text is not copied for the sake of its first NUL.
        $filters[0] = "\0$filters[0]";
        $all = implode("\0", $filters);
        $lateStart = $firstLate === null ? strlen($all) : (int) strpos($all, "\0$firstLate\0");
        $common = self::names(substr($all, 0, $lateStart));
        $others = self::names($all, $lateStart);
        foreach ($this->page->prefixes() as $prefix) {
            $this->page->readAll($prefix . self::COMMON, $common);
            $this->page->readAll($prefix . self::OPTION, $others);
        }
        return $all;
    }

    /**
     * @param bool $isExact Whether `since` is to find options that had been read before too. That costs a copy.
     * @return array<string, int>|int
     */
    public static function bookmark(bool $isExact)
    {
        return $isExact ? $GLOBALS['wp_filters'] : \count($GLOBALS['wp_filters']);
    }

    /**
     * @param array<string, int>|int $bookmark
     * @return string[]
     */
    public static function since($bookmark): array
    {
        $counts = $GLOBALS['wp_filters'];
        $new = is_int($bookmark) ? array_slice($counts, $bookmark, null, true) : array_diff_assoc($counts, $bookmark);
        return self::names("\0" . implode("\0", array_keys($new)));
    }

    /**
     * @param string $filters Each after a NUL. One search of that costs a third of a search of each.
     * @return string[]
     */
    private static function names(string $filters, int $start = 0): array
    {
        preg_match_all('/\0pre_option_(?!_(?:site_)?transient_)\K[^\0]+/', $filters, $found, 0, $start);
        return $found[0];
    }
}
