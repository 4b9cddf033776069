<?php

declare(strict_types=1);

namespace Selvedge\Read;

use Selvedge\RecentPurges;
use Selvedge\Registry;
use Selvedge\Tags;

/**
 * Watches what a request reads. That is done in every request, since a page may show a transient that an admin
 * page or cron has made.
 */
final class Watch
{
    public Page $page;
    public Callers $callers;
    private Sources $sources;
    private Transients $transients;
    private Options $options;
    private ?Rewrites $rewrites = null;
    private ?ObjectCache $cache;
    private float $start;

    public function __construct(bool $rendersPage)
    {
        $this->start = (float) ($_SERVER['REQUEST_TIME_FLOAT'] ?? 0);
        $this->page = new Page();
        $this->callers = new Callers();
        $this->sources = new Sources($this->page);
        $this->transients = new Transients($this->page, $this->sources, $rendersPage);
        $this->options = new Options($this->page);
        $fields = new Fields($this->page);
        if ($rendersPage) {
            $this->options->noteAdded();
            $this->rewrites = new Rewrites($this->page);
        }
        $entries = wp_using_ext_object_cache() ? new CachedEntries($this->page, $this->sources) : null;
        $loads = new Loads($this->page, $this->callers, $this->transients);
        $this->cache = ObjectCache::install($this->page, $loads, $fields, $entries);
        Queries::register($this->page, $this->callers);
        add_action('selvedge_tag', [$this->page, 'addOwn']);
    }

    /**
     * The tags of the page that has been rendered. It registers the names that they stand for.
     *
     * @param bool $isKnown Whether the page follows from what it read.
     * @return string[]|null Null if a write could leave the page stale, so that it must not be stored this time.
     */
    public function tags(bool $isKnown): ?array
    {
        if (!$isKnown || !$this->cache || !$this->cache->isInstalled()) {
            $this->page->addShared(Tags::UNKNOWN);
        }
        try {
            $filters = $this->options->addToPage();
            $this->transients->addUnwatched($filters);
            $this->transients->addMissing();
            $sources = $this->sources->addToPage();
            $registry = Registry::load(RecentPurges::ROW);
            $this->transients->addOutdated($sources, $registry->rows[RecentPurges::ROW] ?? '');
            $undecided = $this->rewrites ? $this->rewrites->decide($registry) : [];
            $tagging = Tagging::of($this->page->since(0), $registry);
            $isCovered = $registry->add([...$tagging->lines, ...$undecided], $this->start);
        } catch (\Throwable $error) {
            error_log("Selvedge has a page not stored, since it could not tag it: {$error->getMessage()}");
            return null;
        }
        if (!$registry->exists() || $registry->isFull()) {
            do_action(Registry::UNUSABLE_ACTION);
            return null;
        }
        return $isCovered && !$undecided && !$this->options->isUndecided() ? $tagging->tags : null;
    }
}
