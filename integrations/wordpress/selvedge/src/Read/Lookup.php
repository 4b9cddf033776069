<?php

declare(strict_types=1);

namespace Selvedge\Read;

/**
 * One look for an entry of a cache. What is read after it is what the entry is then made from.
 */
final class Lookup
{
    public bool $wasFound;
    public float $time;
    private int $step;
    /** @var array<string, int>|int */
    private $options;
    private ?self $earlier;

    public function __construct(Page $page, bool $wasFound, ?self $earlier)
    {
        $this->wasFound = $wasFound;
        $this->time = \microtime(true);
        $this->step = $page->beginStep();
        // An entry that was found keeps the sources that it had, and so it has most of its options already.
        $isStillMissing = !$wasFound && $earlier && !$earlier->wasFound;
        $this->options = $isStillMissing ? $earlier->options : Options::bookmark(!$wasFound);
        $this->earlier = $earlier;
        if ($earlier) {
            $earlier->earlier = null;
        }
    }

    /** @return array<string, string[]> As Page gives them. */
    public function readSince(Page $page): array
    {
        $reads = array_filter([$page->prefix . Options::OPTION => Options::since($this->options)]);
        $reads += $page->since($this->step);
        // Some code looks once more, when it has made the value.
        return $reads || !$this->earlier ? $reads : $this->earlier->readSince($page);
    }
}
